from types import SimpleNamespace

import pytest

import clinfer
from clinfer.runtime.bound import BoundKernel, enqueue, handle_of
from clinfer.runtime.devices import choose
from clinfer.runtime.target import Code
from clinfer.runtime.workspace import Workspace


def test_a_launch_that_the_driver_refuses_is_an_error():
    workspace, source = Workspace(choose(None)), Code("kernel void one(global int *x) { *x = 1; }")
    dispatch = SimpleNamespace(
        kernel=SimpleNamespace(name="one"), operands=(), first_check=None, repeats=None, group_size=1
    )
    kernel = BoundKernel(dispatch, workspace.build([source])[source], workspace)
    with pytest.raises(clinfer.Error, match="could not launch the kernel one: INVALID_KERNEL_ARGS"):
        enqueue(handle_of(workspace.queue), [kernel.call(range(1), 0)])
