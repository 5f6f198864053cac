"""The pipeline from a traced graph to a plan: simplify, choose layouts, fuse, emit kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from clinfer import kernels
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.graph import Graph, describe
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value
from clinfer.kernels.group import Group
from clinfer.passes import (
    cut_views,
    fold,
    fold_affine,
    fuse,
    hoist_scales,
    layouts,
    merge_matmuls,
    share,
    split_reductions,
)
from clinfer.runtime.launch import Launch
from clinfer.runtime.plan import GroupTooLargeError, Plan
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Workspace

STAGES = ("import", "simplify", "layouts", "fuse", "kernels")
Observer = Callable[[str, str], None]  # is shown the name of a stage, and its result as text


def make_plan(graph: Graph, inputs: Sequence[Value], scope: Scope, workspace: Workspace) -> Plan:
    while True:
        target = workspace.target
        outputs, launches = lower(graph, target)
        try:
            return Plan(launches, inputs, outputs, scope, workspace)
        except GroupTooLargeError:
            workspace.target = replace(target, limits=replace(target.limits, work_group_size=target.group_size // 2))


def lower(graph: Graph, target: Target, observe: Observer | None = None) -> tuple[Sequence[Value], list[Launch]]:
    """The launches that compute a graph, and the values in which they leave its outputs."""

    def show(stage: str, text: Callable[[], str]) -> None:
        if observe:
            observe(stage, text())

    show("import", graph.__str__)
    for simplify in (fold.run, cut_views.run, share.run, fold_affine.run, hoist_scales.run, merge_matmuls.run):
        graph = simplify(graph)
    show("simplify", graph.__str__)
    graph = share.run(layouts.run(split_reductions.run(graph, target), target))
    graph = Graph(tuple(map(_as_output, graph.outputs)))
    show("layouts", graph.__str__)
    groups = [group for group in fuse.run(graph) if 0 not in group.result.shape]
    show("fuse", lambda: _describe_groups(graph, groups))
    launches = [kernels.emit(group, target) for group in groups]
    show("kernels", lambda: _describe_launches(launches))
    return graph.outputs, launches


def _as_output(value: Value) -> Value:
    """Outputs are row-major, and half precision is rounded only now."""
    rounded = Value(p.Cast(), [value], value.shape, FLOAT16) if value.dtype == FLOAT16 else value
    output = rounded.copy()
    output.origin = rounded.origin = value.origin
    return output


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
