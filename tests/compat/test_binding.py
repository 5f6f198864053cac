"""OrtValue and IOBinding, held to what the real onnxruntime does."""

import numpy as np
import onnxruntime
import pytest

from clinfer.compat import api
from clinfer.runtime.workspace import Workspace
from tests.cases import assert_close
from tests.compat.test_stand_in import same
from tests.models import parse
from tests.onnx.microsoft.models import grouped, model_of, step_of

MODEL = parse("(float[N] x) => (float[N] y, int64[1] n)", "y = Add(x, x) n = Shape(x)").SerializeToString()


def test_a_value_describes_itself_and_shares_memory():
    def observe(runtime):
        value = runtime.OrtValue.ortvalue_from_numpy(array := np.arange(6, dtype=np.int32).reshape(2, 3))
        array[0] = 7
        value.update_inplace(value.numpy() + 1)
        names = "shape", "data_type", "element_type", "device_name", "is_tensor", "has_value", "tensor_size_in_bytes"
        return [getattr(value, name)() for name in names], array.tolist(), value.data_ptr() == array.ctypes.data

    same(observe)


def test_the_programs_own_memory_is_read_and_written_at_each_run():
    def observe(runtime):
        opened, x, y, seen = runtime.InferenceSession(MODEL), np.ones(3, np.float32), np.zeros(3, np.float32), []
        binding = opened.io_binding()
        for by_address in False, True:
            if by_address:
                binding.bind_input("x", "cpu", 0, np.float32, [3], x.ctypes.data)
                binding.bind_output("y", "cpu", 0, 1, [3], y.ctypes.data)
            else:
                binding.bind_cpu_input("x", x)
                binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_numpy(y))
            binding.bind_output("n")
            for _ in range(2):
                x += 1
                opened.run_with_iobinding(binding)
                seen += y.tolist(), [each.tolist() for each in binding.copy_outputs_to_cpu()]
        return seen

    same(observe)


def test_a_result_can_be_changed_and_fed_on():
    def observe(runtime):
        first, second = runtime.InferenceSession(MODEL), runtime.InferenceSession(MODEL)
        value = runtime.OrtValue.ortvalue_from_numpy(np.ones(2, np.float32))
        for opened in first, second, first:
            (value,) = opened.run_with_ort_values(["y"], {"x": value})
        value.update_inplace(np.float32([value.numpy()[0], 1]))
        return second.run(["y"], {"x": value})[0].tolist()

    assert same(observe) == [16, 2]


@pytest.mark.parametrize("mistake", ["shape", "name", "missing", "no output"])
def test_mistakes_are_runtime_errors(mistake):
    def observe(runtime):
        opened = runtime.InferenceSession(MODEL)
        binding, short = opened.io_binding(), runtime.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
        with pytest.raises(RuntimeError):
            if mistake != "missing":
                binding.bind_cpu_input("other" if mistake == "name" else "x", np.ones(3, np.float32))
            if mistake != "no output":
                binding.bind_ortvalue_output("y", short)
            opened.run_with_iobinding(binding)

    same(observe)


def test_a_cache_that_is_past_and_present_stays_on_the_device(case, monkeypatch):
    steps = [step_of(case, 1, 8, [total]) for total in (1, 2, 3, 4)]
    model, moved, upload = model_of(grouped(), steps[0], "y a1 a2").SerializeToString(), [], Workspace.upload
    monkeypatch.setattr(Workspace, "upload", lambda own, array: moved.append(array.shape) or upload(own, array))

    def observe(runtime):
        opened = runtime.InferenceSession(model)
        binding = opened.io_binding()
        binding.bind_output("y")
        for past, present in ("pk", "a1"), ("pv", "a2"):
            cache = runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, 2, 8, 16), np.float32))
            binding.bind_ortvalue_input(past, cache)
            binding.bind_ortvalue_output(present, cache)
        for feeds in steps:
            for name in feeds.keys() - {"pk", "pv"}:
                binding.bind_cpu_input(name, feeds[name])
            opened.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    for found, wanted in zip(observe(api), observe(onnxruntime), strict=True):
        assert_close(found, wanted)
    assert moved.count((1, 2, 8, 16)) == 2
