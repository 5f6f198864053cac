"""Decides which values reach memory, and so what each kernel computes.

It walks from the outputs to the inputs. A value joins the kernel of its users if they all are in one and nothing
would be computed many times over; otherwise it is stored, and starts a kernel of its own. Views are never stored.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from clinfer.ir import build, views
from clinfer.ir import primitives as p
from clinfer.ir.expr import product, variable, variables
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import Index, axes_of
from clinfer.ir.sizes import current
from clinfer.ir.storage import Elementwise, is_alias, is_generated, sources_of
from clinfer.ir.value import Value
from clinfer.kernels.group import Group
from clinfer.passes.cut_views import is_costly

_MOST_VALUES = 64  # bounds a kernel's source, and the depth of the recursion that writes it
_LONGEST_PATH = 32  # likewise
_MOST_OPERANDS = 32  # OpenCL promises only 1024 bytes of arguments
_MOST_PATHS = 4  # a value is computed anew for each way in which its kernel indexes it
_MOST_REDUCTIONS = 3
_MOST_REPEATED, _SMALL_KERNEL = 6, 2**18  # values; elements

_Anchor = p.MatMul | p.Project | p.Depthwise | p.Winograd | p.Attention
Path = tuple[Value, ...]  # the views, joins, gathers and reductions between a kernel's root and a value


@dataclass(eq=False)
class _Kernel:
    group: Group
    root: Value  # paths start here
    root_views: Path = ()  # from the result down to the root
    operands: int = 1
    repeated: int = 0
    row_axes: frozenset[str] | None = None


@dataclass(frozen=True)
class _Use:
    kernel: _Kernel | None  # None: read by a template itself, from memory
    path: Path


def run(graph: Graph) -> list[Group]:
    """The kernels, in an order in which they can run. The graph's outputs must be copies, parts or writes."""
    per_row = _per_row_values(graph)
    uses: dict[Value, dict[Hashable, _Use]] = defaultdict(dict)
    groups: list[Group] = []
    outputs = set(graph.outputs)
    writes: dict[Value, Value] = {}  # by the copies that hold their rows

    def record(value: Value, kernel: _Kernel | None, path: Path) -> None:
        steps = tuple((step.op, step.shape, step.inputs[0].shape) if views.is_view(step) else step for step in path)
        uses[value].setdefault((kernel, steps), _Use(kernel, path))

    for value in reversed(graph.values):
        own = list(uses.pop(value, {}).values())
        if value not in outputs and value not in writes and (value.is_constant or isinstance(value.op, p.Input)):
            continue
        if is_generated(value):
            for each in sources_of(value):
                record(each, None, ())
            continue
        if isinstance(value.op, p.Write):
            writes[views.base_of(value.inputs[2])] = value
            for each in value.inputs:
                record(each, None, ())
            continue
        if views.is_view(value):
            for use in own:
                record(value.inputs[0], use.kernel, (*use.path, value))
            continue
        is_only_inlined = not own and isinstance(value.op, Elementwise)
        if is_only_inlined or isinstance(value.op, p.Part) or is_alias(value):
            continue
        if isinstance(value.op, p.Standalone):
            groups.append(Group(value, {value}, parts=_parts(value, graph)))
            for each in value.inputs:
                record(each, None, ())
            continue

        kernel, paths = _join(value, own, value in per_row)
        if kernel is None:
            kernel, paths = _start(value), [()]
            kernel.group.write = writes.get(value)
            groups.append(kernel.group)
        kernel.group.computed.add(value)
        kernel.operands += sum(views.base_of(each).size != 1 for each in value.inputs) - 1
        for each in value.inputs:
            if isinstance(value.op, _Anchor):
                record(each, None, ())
            elif isinstance(value.op, p.Reduce):
                record(each, kernel, (value,))
            else:
                for path in paths:
                    is_plain = isinstance(value.op, p.Map | p.Cast | p.Bitcast | p.Copy | p.Require)
                    record(each, kernel, path if is_plain else (*path, value))
    return groups[::-1]


def _parts(whole: Value, graph: Graph) -> list[Value]:
    """All its results, since its kernels write those that nothing reads too."""
    used = {user.op: user for user in graph.users[whole] if user}
    return [used.get(part.op, part) for part in build.parts(whole)]


def _per_row_values(graph: Graph) -> set[Value]:
    """Reductions, and what is made from them before it is broadcast: a mean, a standard deviation."""
    found: set[Value] = set()
    for value in graph.values:
        follows = isinstance(value.op, p.Map | p.Cast | p.Reshape) and any(each in found for each in value.inputs)
        if follows or isinstance(value.op, p.Reduce):
            found.add(value)
    return found


def _start(value: Value) -> _Kernel:
    kernel = _Kernel(Group(value), value)
    if isinstance(value.op, _Anchor):
        kernel.group.anchor = value
    elif isinstance(value.op, p.Reduce):
        _admit_reduction(kernel, value, [()])
    return kernel


def _join(value: Value, uses: list[_Use], is_per_row: bool) -> tuple[_Kernel | None, list[Path]]:
    """The kernel that takes the value in, if one can, and the paths to the value in it."""
    kernel, paths = uses[0].kernel if uses else None, [use.path for use in uses]
    if kernel is None or isinstance(value.op, p.Copy) or any(use.kernel is not kernel for use in uses):
        return None, []
    group = kernel.group
    if len(group.computed) >= _MOST_VALUES or kernel.operands + len(value.inputs) > _MOST_OPERANDS:
        return None, []
    if max(map(len, paths)) > _LONGEST_PATH or _has_costly_index(value, paths):
        return None, []
    is_one_to_one = len(paths) == 1 and all(map(views.is_invertible, paths[0]))
    if is_one_to_one and isinstance(group.result.op, p.Copy) and len(group.computed) == 1:
        # A copy takes on the shape of what it copies, and stores through the inverse of its views.
        kernel.root, kernel.root_views, paths = value, paths[0], [()]

    if isinstance(value.op, _Anchor):
        joins = is_one_to_one and group.anchor is None and not group.reductions
        if joins:
            group.anchor, group.views = value, kernel.root_views + paths[0]
        elif joins := is_one_to_one and _is_twin(value, group, kernel.root_views + paths[0]):
            group.twins = (value,)
    elif isinstance(value.op, p.Reduce):
        joins = _admit_reduction(kernel, value, paths)
    elif any(map(_repeats, paths)):
        joins = (is_per_row and _row_index(kernel, value, paths) is not None) or _admit_repeated(kernel, value, paths)
    else:
        joins = len(paths) <= _MOST_PATHS or (is_per_row and _row_index(kernel, value, paths) is not None)
    return (kernel, paths) if joins else (None, [])


def _has_costly_index(value: Value, paths: list[Path]) -> bool:
    """The views above a value and those below it would become one index. A template indexes its own operands."""
    below = [] if isinstance(value.op, _Anchor | p.Reduce) else map(views.chain_of, value.inputs)
    chains = [chain for chain in below if chain] or [[]]
    return any(is_costly([*path, *chain]) for path in paths if any(map(views.is_view, path)) for chain in chains)


def _is_twin(value: Value, group: Group, path: Path) -> bool:
    def form(product: Value, path: Path) -> Hashable:
        others = [each.shape if isinstance(each.op, p.Dequantize) else each for each in product.inputs]
        return product.op, *others, *((view.op, view.shape) for view in path)

    if not isinstance(value.op, p.Project) or group.anchor is None or group.twins:
        return False
    has_one_matrix = sum(isinstance(each.op, p.Dequantize) for each in value.inputs) == 1
    return has_one_matrix and form(value, path) == form(group.anchor, group.views)


def _repeats(path: Path) -> bool:
    """Whether a path reads elements several times each, as a broadcast or a sliding window does."""
    steps = (step for step in path if isinstance(step.op, p.Reindex | p.Gather))
    return any(current(step.size) >= 2 * current(step.inputs[0].size) for step in steps)


def _admit_repeated(kernel: _Kernel, value: Value, paths: list[Path]) -> bool:
    """In a small kernel, a little cheap arithmetic done many times over costs less than a launch."""
    is_cheap = isinstance(value.op, p.Cast) or value.op in (p.Map("add"), p.Map("sub"), p.Map("mul"))
    is_small = 8 * current(value.size) <= current(kernel.root.size) <= _SMALL_KERNEL
    is_plain = all(views.is_view(step) or isinstance(step.op, p.Reduce) for path in paths for step in path)
    is_broadcast = is_plain and len(paths) <= _MOST_PATHS
    joins = is_cheap and is_small and is_broadcast and kernel.repeated < _MOST_REPEATED
    kernel.repeated += joins
    return joins


def _admit_reduction(kernel: _Kernel, reduction: Value, paths: list[Path]) -> bool:
    group, index = kernel.group, _row_index(kernel, reduction, paths)
    if index is None or group.anchor is not None or len(group.reductions) >= _MOST_REDUCTIONS:
        return False
    if current(kernel.root.size) > current(reduction.inputs[0].size):
        return False  # too few rows to share out so much work
    group.reductions[reduction], group.views = index, kernel.root_views
    kernel.row_axes = frozenset(each.name for position in index for each in variables(position))
    return True


def _row_index(kernel: _Kernel, value: Value, paths: list[Path]) -> Index | None:
    """The value's index, if the kernel needs exactly one of its elements for each row."""
    indices = {_follow(kernel, path) for path in paths}
    index = indices.pop()
    if indices or index is None:
        return None
    used = {each for position in index for each in variables(position)}
    names = frozenset(each.name for each in used)
    if "reduced" in names or kernel.row_axes not in (None, names):
        return None
    return index if current(product(each.extent for each in used)) <= current(value.size) else None


def _follow(kernel: _Kernel, path: Path) -> Index | None:
    """The index at the end of a path, unless data or a condition decides it."""
    index = axes_of(kernel.root.shape)
    for step in path:
        if isinstance(step.op, p.Reduce):
            index, shape = kernel.group.reductions[step], step.inputs[0].shape
            index = tuple(variable("reduced", shape[n]) if n in step.op.axes else at for n, at in enumerate(index))
        elif views.is_view(step) and getattr(step.op, "fill", None) is None:
            index = views.source_index(step, index)
        else:
            return None
    return index
