"""Running exports on OpenVINO's CPU device."""

from functools import cache

import numpy as np

from clinfer.export.openvino import to_model
from clinfer.export.openvino.library import ov
from clinfer.ir import reference
from tests.cases import assert_close

# Left alone, the plugin computes in bfloat16 where it can, and rounds activations and caches to bytes.
AT_F32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}


@cache
def core():
    return ov.Core()


def compiled(model):
    return core().compile_model(model, "CPU", AT_F32)


def run(model, feeds):
    """The outputs of a compiled model, in order."""
    return list(model({name: np.array(array, order="C") for name, array in feeds.items()}).to_tuple())


def exported(case, *outputs):
    return to_model(case.inputs, {f"y{number}": output for number, output in enumerate(outputs)})


def check(case, *outputs):
    """Holds an export to the reference, at each size that the trace's guards allow. Returns the model."""
    guards = dict(case.scope.guards)
    model = exported(case, *outputs)
    assert case.scope.guards == guards
    runnable = compiled(model)
    for _ in case.sizes_to_try():
        feeds = case.feeds()
        for output, found, wanted in zip(
            outputs, run(runnable, feeds), reference.evaluate(outputs, feeds), strict=True
        ):
            assert found.dtype == output.dtype
            assert_close(found, wanted)
    return model


def operations(model):
    return {node.get_type_name() for node in model.get_ops()}
