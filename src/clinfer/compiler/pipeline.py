"""The pipeline from a traced graph to a plan: simplify, choose layouts, fuse, emit kernels."""

from collections.abc import Callable, Sequence

from clinfer import kernels
from clinfer.compiler.planning import Draft
from clinfer.errors import ModelError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.graph import Graph, attribute, describe
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels import chain
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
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
    qdq,
    share,
    split_reductions,
    split_weights,
    strassen,
    writes,
)
from clinfer.runtime.target import Target

STAGES = ("import", "simplify", "layouts", "fuse", "kernels")
Observer = Callable[[str, str], None]  # is shown the name of a stage, and its result as text


def draft(
    graph: Graph, inputs: Sequence[Value], scope: Scope, target: Target, rates: strassen.Rates | None = None
) -> Draft:
    try:
        outputs, launches = lower(graph, target, rates)
    except (ArithmeticError, AssertionError, RecursionError) as failure:
        raise ModelError(f"clinfer could not compile this, which is a fault to report: {failure!r}") from failure
    return Draft(chain.join(launches, target), inputs, outputs, scope)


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
    graph = _with_stored_outputs(writes.run(graph))
    graph = halve.run(graph, target) if target.precision == "fp16" and not target.is_cpu else graph
    show("layouts", graph.__str__)
    groups = [each for each in fuse.run(graph) if 0 not in each.result.shape]
    show("fuse", lambda: _describe_groups(graph, groups))
    launches = [launch for group in groups for launch in kernels.emit(group, target)]
    show("kernels", lambda: _describe_launches(launches))
    return graph.outputs, launches


def _with_stored_outputs(graph: Graph) -> Graph:
    """Each output gets row-major memory of its own, and half precision is rounded only now."""
    outputs: list[Value] = []
    for value in graph.outputs:
        part = value.inputs[0] if isinstance(value.op, p.Reshape) else value
        is_stored = (
            isinstance(part.op, p.Part | p.Write | p.Copy)
            and not part.is_constant
            and part not in map(base_of, outputs)
        )
        if value.dtype == FLOAT16 and not (is_stored and part.exact_type == FLOAT16):
            outputs.append(Value(p.Cast(), [value], value.shape, FLOAT16).copy())
        else:
            outputs.append(value if is_stored else value.copy())
        attribute(outputs[-1:], value.origin)
    return Graph(tuple(outputs))


def _describe_groups(graph: Graph, groups: Sequence[Group]) -> str:
    names = {value: f"%{number}" for number, value in enumerate(graph.values)}
    return "\n".join(
        "\n    ".join([f"kernel {number}:", *(describe(value, names) for value in group.values())])
        for number, group in enumerate(groups)
    )


def _describe_launches(launches: Sequence[Launch]) -> str:
    numbers: dict[str, list[str]] = {}
    for number, launch in enumerate(launches):
        numbers.setdefault(launch.code.source, []).append(str(number))
    return "\n".join(f"// ---- kernel {', '.join(users)} ----\n{source}" for source, users in numbers.items())
