from types import SimpleNamespace

import pyopencl as cl
import pytest

import clinfer
from clinfer.runtime.devices import choose
from clinfer.runtime.step import Step, enqueue, handle_of
from clinfer.runtime.workspace import Workspace


def test_a_launch_that_the_driver_refuses_is_an_error():
    workspace, source = Workspace(choose(None)), "kernel void one(global int *x) { *x = 1; }"
    launch = SimpleNamespace(name="one", repeats=None, group_size=1)
    step = Step(launch, cl.Kernel(workspace.build([source])[source], "one"))
    with pytest.raises(clinfer.Error, match="could not launch the kernel one: INVALID_KERNEL_ARGS"):
        enqueue(handle_of(workspace.queue), [step.turn(1, 0)])
