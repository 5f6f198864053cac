"""onnxruntime's IOBinding: a run's inputs and outputs, named ahead of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clinfer.compat.exceptions import Misuse
from clinfer.compat.values import OrtValue, at_address
from clinfer.ir.dtypes import Array
from clinfer.runtime.workspace import is_device_array

if TYPE_CHECKING:
    from clinfer.compat.session import InferenceSession


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # where each goes, or the device to make a new one on
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _at(device_type, buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._session._sess._model.inputs:
            raise Misuse(f"the model has no input named {name!r}")
        self._inputs[name] = ortvalue

    def bind_output(
        self, name: str, device_type: str = "cpu", device_id: int = 0, element_type: Any = None,
        shape: Sequence[int] | None = None, buffer_ptr: int | None = None,
    ) -> None:  # fmt: skip
        if buffer_ptr is None:
            self._outputs[name] = device_type
        elif element_type is None or shape is None:
            raise Misuse("a buffer needs its element_type and its shape")
        else:
            self._outputs[name] = _at(device_type, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return [
            each if isinstance(each, OrtValue) else self._results.get(name, OrtValue(None))
            for name, each in self._outputs.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        found = ((each._on_host(), each._data) for each in self.get_outputs())
        return [array.copy() if array is own and array is not None else array for array, own in found]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Whatever reads a value waits for it anyway."""

    synchronize_outputs = synchronize_inputs

    def _run(self, options: object) -> None:
        if not self._outputs:
            raise Misuse("no output is bound")
        engine = self._session._sess
        feeds = {name: each._for(engine) for name, each in self._inputs.items()}
        targets = {name: each._for(engine) for name, each in self._outputs.items() if isinstance(each, OrtValue)}
        if all(isinstance(targets.get(name), np.ndarray) for name in self._outputs):
            out, results = {}, self._session._run(list(self._outputs), feeds, options)
        else:
            out = {name: each for name, each in targets.items() if is_device_array(each)}
            results = self._session._run(list(self._outputs), feeds, options, on_device=True, out=out)
        for (name, bound), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(bound, str):
                self._results[name] = OrtValue(result, engine, bound)
            elif name not in out:
                _copy(name, OrtValue(result, engine)._on_host(), targets[name])


def _at(device_type: str, address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    if device_type != "cpu":
        raise Misuse(f"memory on {device_type!r} cannot be bound by its address: bind an OrtValue")
    return at_address(address, element_type, shape)


def _copy(name: str, result: Any, target: Array) -> None:
    if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (target.dtype, target.shape):
        found = f"{result.dtype}{list(result.shape)}" if isinstance(result, np.ndarray) else "no tensor"
        raise Misuse(f"the output {name!r} is {found}, but its buffer is {target.dtype}{list(target.shape)}")
    target[...] = result
