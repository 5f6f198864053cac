"""The statements that compute one element of a value, or one vector of elements, and store it.

An index that holds the variable `lane` stands for a whole vector. The index algebra tells whether the lanes of a load
are adjacent in memory, all the same, or scattered; only scattered ones are visited in a loop.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from clinfer.codegen import scalars
from clinfer.codegen.scalars import Term, literal, memory_type
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir import reference, views
from clinfer.ir.decoding import decode
from clinfer.ir.dtypes import FLOAT16, UINT32, DType
from clinfer.ir.expr import Size, depends_on, is_multiple, never_negative, stride, substitute, variable
from clinfer.ir.graph import in_order
from clinfer.ir.indexing import Index, axes_of, flatten
from clinfer.ir.storage import inlined_by, is_generated, stored_as
from clinfer.ir.value import Value

LANE = "lane"


class Body:
    def __init__(self, signature: Signature, computed: Collection[Value], lanes: int, is_partial: bool) -> None:
        self.signature, self._computed = signature, set(computed)
        self._lanes = lanes  # 1 inside a loop over the lanes
        self._is_partial = is_partial  # only the first `count` lanes exist
        self.lines: list[str] = []
        self.given: dict[Value, Term] = {}  # what the template computes, such as an accumulator
        self.shortcuts: dict[tuple[object, ...], Index] = {}
        self.lane_loops = 0
        self._known: ChainMap[tuple[Value, Index], Term] = ChainMap()
        self._depth = self._names = 0

    def element(self, value: Value, index: Index) -> Term:
        if value in self.given:
            return self.given[value]
        if (value, index) not in self._known:
            self._known[value, index] = self._compute(value, index)
        return self._known[value, index]

    def inline(self, root: Value, operands: Collection[Value]) -> Value:
        """Has everything between a value and its operands computed here, not read."""
        self._computed.update(each for each in in_order([root], operands.__contains__) if each.inputs)
        return root

    def invert(self, view: Value, source: Index) -> Index:
        """A view's index for one of its input. Going back then gives `source` itself, not a long way to say it."""
        index = views.view_index(view, source)
        self.shortcuts[view.op, view.shape, view.inputs[0].shape, index] = source
        return index

    def store(self, value: Value, index: Index, term: Term) -> None:
        """Stores an element of a value, in whatever type and order memory holds that."""
        term = term.widened(self._lanes)
        buffer, dtype = self.signature.buffer(value), stored_as(value)
        offset = flatten(index, value.shape, value.order)
        if self._lanes == 1:
            self._line(self._store_one(buffer, self.signature.index(offset), dtype, term.code))
        elif stride(offset, LANE) == 1:
            self._line(self._vector_access("store", buffer, offset, dtype, term.code) + ";")
        else:
            self._lane_by_lane(term, partial(self.store, value, index))

    def write(self, write: Value, index: Index, term: Term) -> None:
        """Puts an element of the copy that holds a write's rows in its slot, if it is within those rows."""
        rows = write.inputs[2]
        axes = zip(index, rows.shape, views.base_of(rows).shape, strict=True)
        tests = self._for_whole_vectors([size - 1 - at for at, size, whole in axes if size != whole])
        if self._varies(tests):
            self._lane_by_lane(term, partial(self.write, write, index))
            return
        with self._block(self._if(tests)) if tests else nullcontext():
            self._put(write, index, term)

    def _put(self, write: Value, index: Index, term: Term) -> None:
        assert isinstance(write.op, p.Write)
        slot, axis = self.element(write.inputs[1], index), write.op.axis
        if slot.lanes > 1:
            self._lane_by_lane(term, partial(self._put, write, index))
            return
        position, is_outside = self.position(slot, write.shape[axis], None if write.op.drops else write)
        with self._block(f"if (!({is_outside}))"):
            self.store(write, views.replaced(index, axis, position), term)

    def access(self, value: Value, index: Index) -> views.Access:
        """Where an element lies, even behind inlined gathers, provided that all lanes take the same position."""

        def through(step: Value, at: Index) -> Index | None:
            if isinstance(step.op, p.Inline):
                self._computed.update(inlined_by(step))
                return at
            is_gather = isinstance(step.op, p.Gather) and step.op.clamps and step in self._computed
            return self.addressed(step, at) if is_gather and self.element(step.inputs[1], at).lanes == 1 else None

        return views.access(value, index, through)

    def reads(self, value: Value) -> bool:
        """Whether it takes the value from memory."""
        return not (views.is_view(value) or is_generated(value) or value in self._computed)

    def _compute(self, value: Value, index: Index) -> Term:
        if not self.reads(value):
            return self._compute_in_place(value, index)
        if value.is_constant and value.size == 1:
            return literal(reference.evaluate([value])[0].item(), value.dtype)
        return self._load(value, index, self.signature.buffer(value))

    def _compute_in_place(self, value: Value, index: Index) -> Term:
        match value.op:
            case p.Map(function):
                return self._map(function, value, index)
            case p.Cast():
                return self._cast(self.element(value.inputs[0], index), value.dtype)
            case p.Bitcast():
                term = self.element(value.inputs[0], index)
                return self._define(
                    f"as_{self.signature.type(value.dtype, term.lanes)}({term.code})", value.dtype, term.lanes
                )
            case p.Copy():
                return self.element(value.inputs[0], index)
            case p.Inline():
                self._computed.update(inlined_by(value))
                return self.element(value.inputs[0], index)
            case p.Reshape() | p.Reindex():
                return self._view(value, index)
            case p.Concat(axis):
                return self._concat(value, axis, index)
            case p.Gather():
                return self._gather(value, index)
            case p.Require():
                return self._require(value, index)
            case p.Dequantize():
                return self.element(self.inline(decode(value).weights(), value.inputs), index)
            case p.Iota():
                return self._per_lane(index, value.dtype, lambda: self._number(index[0], value.dtype))
            case p.Sizes(sizes):
                at = flatten(index, value.shape)
                options = [([place - at], partial(self._number, size, value.dtype)) for place, size in enumerate(sizes)]
                return self._choose(options, value.dtype, index)
        raise AssertionError(f"{value} needs a kernel of its own")

    def _map(self, function: str, value: Value, index: Index) -> Term:
        if function == "add" and (argument := self._of_erf_plus_one(value, index)):
            return self._call_helper(["exp2", "erf_plus_one"], argument)
        if function == "where" and any(map(self._is_optional_gather, value.inputs[1:])):
            condition = self.element(value.inputs[0], index)
            if condition.lanes == 1:
                reads = (partial(self.element, each, index) for each in value.inputs[1:])
                return self._branch(list(zip((f"if ({condition.code})", ""), reads, strict=True)), value.dtype, index)
        operands = [self.element(each, index) for each in value.inputs]
        if function in scalars.INLINED_ON_CPUS and self.signature.target.is_cpu and scalars.is_float32(value.dtype):
            return self._call_helper(scalars.INLINED_ON_CPUS[function], operands[0])
        return self._define(scalars.call(function, operands), value.dtype, max(each.lanes for each in operands))

    def _is_optional_gather(self, value: Value) -> bool:
        """Whether it is worth a branch, and can raise no fault that skipping it would hide."""
        base = views.base_of(value)
        return isinstance(base.op, p.Gather) and base.op.clamps and base in self._computed

    def _of_erf_plus_one(self, value: Value, index: Index) -> Term | None:
        """The argument, if a sum is this part of GELU."""
        for erf, other in value.inputs, value.inputs[::-1]:
            is_erf = erf.op == p.Map("erf") and erf in self._computed and scalars.is_float32(erf.dtype)
            if is_erf and self.element(other, index) == literal(1, other.dtype):
                return self.element(erf.inputs[0], index)
        return None

    def _call_helper(self, macros: Sequence[str], x: Term) -> Term:
        *_, name = (self.signature.helper(macro, "float", x.lanes) for macro in macros)
        return self._define(f"{name}({x.code})", x.dtype, x.lanes)

    def _cast(self, term: Term, dtype: DType) -> Term:
        code = scalars.convert(term, dtype)
        if dtype == FLOAT16:
            source = term if term.dtype.kind == "f" else Term(code, dtype, term.lanes)
            code = f"{self.signature.helper('to_half', scalars.c_type(source.dtype), term.lanes)}({source.code})"
        return self._define(code, dtype, term.lanes)

    def _number(self, index: Size, dtype: DType) -> Term:
        return Term(f"(({self.signature.type(dtype)})({self.signature.index(index)}))", dtype)

    def _view(self, view: Value, index: Index) -> Term:
        source = self.shortcuts.get((view.op, view.shape, view.inputs[0].shape, index)) or views.source_index(
            view, index
        )
        read = partial(self.element, view.inputs[0], source)
        conditions = views.inside_conditions(view, source)
        if not conditions:
            return read()
        assert isinstance(view.op, p.Reindex) and view.op.fill is not None
        return self._choose([(conditions, read), ([], partial(literal, view.op.fill, view.dtype))], view.dtype, index)

    def _concat(self, value: Value, axis: int, index: Index) -> Term:
        options = []
        start: Size = 0
        for part in value.inputs:
            read = partial(self.element, part, views.replaced(index, axis, index[axis] - start))
            start = start + part.shape[axis]
            options.append(([start - 1 - index[axis]], read))
        return self._choose(options, value.dtype, index)

    def _require(self, value: Value, index: Index) -> Term:
        holds, flag = self.element(value.inputs[1], index), self.signature.fault_flag(value)
        if holds.lanes == 1:
            self._line(f"if (!{holds.code}) {flag} = 1;")
        else:
            code = f"{self.signature.helper('keep_first', 'uchar', holds.lanes)}({holds.code}, count, 1)"
            self._line(f"if (any({code if self._is_partial else holds.code} == (uchar)0)) {flag} = 1;")
        return self.element(value.inputs[0], index)

    def _gather(self, value: Value, index: Index) -> Term:
        positions, table = self.element(value.inputs[1], index), views.base_of(value.inputs[0])
        if positions.lanes > 1 and value.op == p.Gather(value.rank - 1, clamps=True) and _is_table(value.inputs[0]):
            # Spelled out, so that the compiler sees when it has looked up the same positions before.
            kept = self._define(f"convert_uint{self._lanes}({positions.code})", UINT32, self._lanes)
            last = f"(uint{self._lanes}){table.size - 1}"  # Oclgrind's min reads past a scalar beside a vector
            kept = self._define(f"min({kept.code}, {last})", UINT32, self._lanes)
            reads = ", ".join(f"{self.signature.buffer(table)}[{kept.code}.s{n:x}]" for n in range(self._lanes))
            return self._define(f"({self.signature.type(value.dtype, self._lanes)})({reads})", value.dtype, self._lanes)
        if positions.lanes > 1:
            return self._per_lane(index, value.dtype, partial(self._gather, value, index))
        return self.element(value.inputs[0], self.addressed(value, index))

    def addressed(self, value: Value, index: Index) -> Index:
        """The index in its data that a gather or a scatter means."""
        assert isinstance(value.op, p.Gather | p.Scatter)
        (data, positions, *_), axis = value.inputs, value.op.axis
        check = None if isinstance(value.op, p.Gather) and value.op.clamps else value
        return views.replaced(index, axis, self.position(self.element(positions, index), data.shape[axis], check)[0])

    def position(self, given: Term, size: Size, check: Value | None) -> tuple[Size, str]:
        """A position along an axis, and C for whether it was outside, in which case the last one stands in for it.

        Given a value to `check`, a negative one counts from the end, and one that is outside raises that value's flag.
        """
        extent, name = self.signature.index(size), self._name()
        if check:
            wide = self._define(f"(long){given.code} + ({given.code} < 0 ? {extent} : 0)", given.dtype, 1, "long")
            at, is_outside = wide.code, f"{wide.code} < 0 || {wide.code} >= {extent}"
            self._line(f"if ({is_outside}) {self.signature.fault_flag(check)} = 1;")
        else:
            at, is_outside = given.code, f"{given.code} < 0 || {given.code} >= {extent}"
        self._line(f"const index {name} = {is_outside} ? {extent} - 1 : {at};")
        return variable(name, size), is_outside

    def _choose(self, options: Sequence[tuple[list[Size], Callable[[], Term]]], dtype: DType, index: Index) -> Term:
        """The first option whose conditions are all at least zero, or else the last. Only that one is read."""
        tests = [self._for_whole_vectors(conditions) for conditions, _ in options]
        if any(map(self._varies, tests[:-1])):
            return self._per_lane(index, dtype, partial(self._choose, options, dtype, index))
        branches = []
        for place, (test, (_, read)) in enumerate(zip(tests, options, strict=True), 1):
            if place == len(options) or all(map(never_negative, test)):
                branches.append(("", read))
                break
            if not any(never_negative(-each - 1) for each in test):
                branches.append((self._if(test), read))
        return branches[0][1]() if len(branches) == 1 else self._branch(branches, dtype, index)

    def _for_whole_vectors(self, conditions: Sequence[Size]) -> list[Size]:
        """Dividing by the width keeps the sign, and drops the lane where a vector never straddles the edge."""
        return [each // self._lanes if self._varies([each]) else each for each in conditions]

    def _if(self, conditions: Sequence[Size]) -> str:
        return f"if ({' && '.join(f'{self.signature.index(each)} >= 0' for each in conditions)})"

    def _branch(self, branches: Sequence[tuple[str, Callable[[], Term]]], dtype: DType, index: Index) -> Term:
        name, lanes = self._name(), self._lanes if self._varies(index) else 1
        self._line(f"{self.signature.type(dtype, lanes)} {name};")
        for place, (header, read) in enumerate(branches):
            with self._block(("else " if place else "") + header):
                self._line(f"{name} = {read().widened(lanes).code};")
        return Term(name, dtype, lanes)

    def _load(self, value: Value, index: Index, buffer: str) -> Term:
        offset, dtype = flatten(index, value.shape, value.order), stored_as(value)
        if self._varies([offset]) and stride(offset, LANE) == 1:
            return self._define(self._vector_access("load", buffer, offset, dtype), value.dtype, self._lanes)

        def load_one() -> Term:
            at = self.signature.index(offset)
            is_half = dtype == FLOAT16
            code = self._halves("load", f"{buffer} + ({at})", 1) if is_half else f"{buffer}[{at}]"
            return self._define(code, value.dtype, 1)

        return self._per_lane([offset], value.dtype, load_one)

    def _vector_access(self, verb: str, buffer: str, offset: Size, dtype: DType, *stored: str) -> str:
        first = substitute(offset, {LANE: 0})
        pointer = f"{buffer} + ({self.signature.index(first)})"
        if self._is_partial:
            helper = self.signature.helper(f"{verb}_part", memory_type(dtype), self._lanes)
            return f"{helper}({', '.join([*stored, pointer, 'count'])})"
        if not is_multiple(first, self._lanes):
            if dtype == FLOAT16:
                helper = self.signature.helper(f"{verb}_unaligned", "half", self._lanes)
                return f"{helper}({', '.join([*stored, pointer])})"
            return f"v{verb}{self._lanes}({', '.join([*stored, '0', pointer])})"
        if dtype == FLOAT16:
            return self._halves(verb, pointer, self._lanes, *stored)
        qualifiers = "global" if stored else "global const"  # vloadn may not assume this alignment
        return " = ".join([f"*({qualifiers} {memory_type(dtype)}{self._lanes} *)({pointer})", *stored])

    def _halves(self, verb: str, pointer: str, lanes: int, *stored: str) -> str:
        """An aligned load or store."""
        self.signature.use_halves(lanes)
        return f"{verb}_halves{lanes}({', '.join([*stored, pointer])})"

    def _store_one(self, buffer: str, at: str, dtype: DType, code: str) -> str:
        is_half = dtype == FLOAT16
        return f"{self._halves('store', f'{buffer} + ({at})', 1, code)};" if is_half else f"{buffer}[{at}] = {code};"

    def _varies(self, index: Sequence[Size]) -> bool:
        return self._lanes > 1 and any(depends_on(each, LANE) for each in index)

    def _per_lane(self, index: Sequence[Size], dtype: DType, compute: Callable[[], Term]) -> Term:
        """Calls `compute` for a scalar: in a loop over the lanes, if they differ."""
        if not self._varies(index):
            return compute()
        name, lanes = self._name(), self._lanes
        if self.signature.target.is_cpu:
            self._line(f"{self.signature.type(dtype)} {name}[{lanes}] = {{0}};")
            with self._each_lane():
                self._line(f"{name}[lane] = {compute().code};")
            return self._define(f"vload{lanes}(0, {name})", dtype, lanes)
        # With no array, which Mesa would keep in scratch memory.
        self._line(f"{self.signature.type(dtype, lanes)} {name} = 0;")
        with self._each_lane():
            code = compute().code
            self._line(" ".join(f"if (lane == {lane}) {name}.s{lane:x} = {code};" for lane in range(lanes)))
        return Term(name, dtype, lanes)

    def _lane_by_lane(self, term: Term, use: Callable[[Term], None]) -> None:
        code, lanes = term.widened(self._lanes).code, self._lanes
        if self.signature.target.is_cpu:
            self._line(f"{self.signature.type(term.dtype)} {(array := self._name())}[{lanes}];")
            self._line(f"vstore{lanes}({code}, 0, {array});")
            own = f"{array}[lane]"
        else:
            own = f"({''.join(f'lane == {lane} ? ({code}).s{lane:x} : ' for lane in range(1, lanes))}({code}).s0)"
        with self._each_lane():
            use(Term(own, term.dtype))

    @contextmanager
    def _each_lane(self) -> Iterator[None]:
        self.lane_loops += 1
        lanes, known = self._lanes, self._known
        self._lanes, self._known = 1, ChainMap()
        with self._block(f"FOR_LANES({lanes})" + (" if (lane < count)" if self._is_partial else "")):
            yield
        self._lanes, self._known = lanes, known

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._line(header.strip() + " {")
        self._depth, self._known = self._depth + 1, self._known.new_child()
        yield
        self._depth, self._known = self._depth - 1, self._known.parents
        self._line("}")

    def _define(self, code: str, dtype: DType, lanes: int, declared: str | None = None) -> Term:
        name = self._name()
        self._line(f"const {declared or self.signature.type(dtype, lanes)} {name} = {code};")
        return Term(name, dtype, lanes)

    def _name(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)


def _is_table(data: Value) -> bool:
    """Whether each of its rows is the same constant vector of words."""
    table = views.base_of(data)
    is_repeated = data.op == p.Reindex(axes_of(data.shape)[-1:]) and data.inputs[0] is table
    return table.is_constant and table.dtype == UINT32 and (is_repeated or (data is table and data.rank == 1))
