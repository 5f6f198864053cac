"""The pipeline from a traced graph to a plan: simplify, choose layouts, fuse, emit kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from clinfer import kernels
from clinfer.errors import ModelError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.graph import Graph, attribute, describe
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels import chain
from clinfer.kernels.group import Group
from clinfer.nn import qdq
from clinfer.passes import (
    atan2,
    attention,
    cut_views,
    fold,
    fold_affine,
    fuse,
    halve,
    hoist_scales,
    layouts,
    merge_matmuls,
    projections,
    share,
    split_reductions,
    split_weights,
    strassen,
)
from clinfer.runtime.launch import Launch
from clinfer.runtime.plan import Plan
from clinfer.runtime.step import GroupTooLargeError
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Workspace

STAGES = ("import", "simplify", "layouts", "fuse", "kernels")
Observer = Callable[[str, str], None]  # is shown the name of a stage, and its result as text


def make_plan(
    graph: Graph, inputs: Sequence[Value], scope: Scope, workspace: Workspace, rates: strassen.Rates | None = None
) -> Plan:
    def make() -> Plan:
        try:
            outputs, launches = lower(graph, workspace.target, rates)
        except (ArithmeticError, AssertionError, RecursionError) as failure:
            raise ModelError(f"clinfer could not compile this, which is a fault to report: {failure!r}") from failure
        return Plan(chain.join(launches, workspace.target), inputs, outputs, scope, workspace)

    return fitted(make, workspace)


def fitted(make: Callable[[], Plan], workspace: Workspace) -> Plan:
    """Makes a plan, and again with smaller work-groups for as long as a built kernel refuses them."""
    while True:
        target = workspace.target
        try:
            return make()
        except GroupTooLargeError:
            if target.group_size == 1:
                raise
            workspace.target = replace(target, limits=replace(target.limits, work_group_size=target.group_size // 2))


def lower(
    graph: Graph, target: Target, rates: strassen.Rates | None = None, observe: Observer | None = None
) -> tuple[Sequence[Value], list[Launch]]:
    """The launches that compute a graph, and the values in which they leave its outputs.

    Given a device's `rates`, large products use Strassen's method where those say that it pays.
    """

    def show(stage: str, text: Callable[[], str]) -> None:
        if observe:
            observe(stage, text())

    show("import", graph.__str__)
    graph = share.run(cut_views.run(atan2.run(fold.run(qdq.run(graph)))))
    graph = merge_matmuls.run(attention.run(hoist_scales.run(fold_affine.run(graph, target), target)))
    graph = projections.run(split_weights.run(graph, target), target)
    graph = strassen.run(graph, rates) if rates else graph
    show("simplify", graph.__str__)
    graph = share.run(layouts.run(split_reductions.run(graph, target), target))
    graph = _with_stored_outputs(graph)
    if target.precision == "fp16" and not target.is_cpu:
        halve.mark(graph)
    show("layouts", graph.__str__)
    starts = {value.inputs[1]: value.op.start for value in graph.values if isinstance(value.op, p.Overwrite)}
    groups = [replace(each, start=starts.get(each.result, 0)) for each in fuse.run(graph) if 0 not in each.result.shape]
    show("fuse", lambda: _describe_groups(graph, groups))
    launches = [launch for group in groups for launch in kernels.emit(group, target)]
    launches = _in_place(launches, graph)
    show("kernels", lambda: _describe_launches(launches))
    return graph.outputs, launches


def _with_stored_outputs(graph: Graph) -> Graph:
    """Each output gets row-major memory of its own, and half precision is rounded only now."""
    outputs: list[Value] = []
    for value in graph.outputs:
        part = value.inputs[0] if isinstance(value.op, p.Reshape) else value
        is_stored = isinstance(part.op, p.Part) and not part.is_constant and part not in map(base_of, outputs)
        if value.dtype == FLOAT16:
            outputs.append(Value(p.Cast(), [value], value.shape, FLOAT16).copy())
        else:
            outputs.append(value if is_stored else value.copy())
        attribute(outputs[-1:], value.origin)
    return Graph(tuple(outputs))


def _in_place(launches: list[Launch], graph: Graph) -> list[Launch]:
    """An `Overwrite` has no kernel. The one that makes the new elements stores them in the state itself."""
    for value in reversed(graph.values):
        if isinstance(value.op, p.Overwrite):
            state, new = value.inputs
            launches = [each.using({value: state, new: state}) for each in launches]
    return launches


def _describe_groups(graph: Graph, groups: Sequence[Group]) -> str:
    names = {value: f"%{number}" for number, value in enumerate(graph.values)}
    return "\n".join(
        "\n    ".join([f"kernel {number}:", *(describe(value, names) for value in group.values())])
        for number, group in enumerate(groups)
    )


def _describe_launches(launches: Sequence[Launch]) -> str:
    numbers: dict[str, list[str]] = {}
    for number, launch in enumerate(launches):
        numbers.setdefault(launch.source, []).append(str(number))
    return "\n".join(f"// ---- kernel {', '.join(users)} ----\n{source}" for source, users in numbers.items())
