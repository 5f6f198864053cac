"""The primitives. Equal ones applied to the same inputs give the same result."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from clinfer.ir.dtypes import Array, Number
from clinfer.ir.expr import Size
from clinfer.ir.formats import Format
from clinfer.ir.sizes import Shape

if TYPE_CHECKING:
    from clinfer.ir.value import Value


@dataclass(frozen=True, slots=True)
class Primitive:
    pass


@dataclass(frozen=True, slots=True)
class Input(Primitive):
    name: str
    is_state: bool = False  # whether the plan may change it in place


@dataclass(frozen=True, slots=True)
class Constant(Primitive):
    key: Hashable  # stands for the contents, and outlives a trace so that plans can share weights
    array: Array = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Sizes(Primitive):
    """A small tensor of symbolic sizes, in row-major order."""

    sizes: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class Iota(Primitive):
    """0, 1, 2, ... along one axis."""


@dataclass(frozen=True, slots=True)
class Map(Primitive):
    """A scalar function of inputs that all have the result's shape."""

    function: str


@dataclass(frozen=True, slots=True)
class Cast(Primitive):
    pass


@dataclass(frozen=True, slots=True)
class Bitcast(Primitive):
    """The same bits as another type of their width."""


@dataclass(frozen=True, slots=True)
class Reshape(Primitive):
    pass


@dataclass(frozen=True, slots=True)
class Reindex(Primitive):
    """A view: element (i0, i1, ...) is the input's element `index`, or `fill` where that lies outside the input."""

    index: tuple[Size, ...]
    fill: Number | None = None


@dataclass(frozen=True, slots=True)
class Copy(Primitive):
    """Its input, stored in row-major order."""


@dataclass(frozen=True, slots=True)
class Words(Primitive):
    """A copy of bytes, with each four along the last axis read as one int32."""


@dataclass(frozen=True, slots=True)
class Dequantize(Primitive):
    """Float32 weights from their blocks' floats and uint32 words, each [..., blocks, *].

    Like a view it is never stored, nor folded as a constant: the kernels that read it decode it.
    """

    format: Format


@dataclass(frozen=True, slots=True)
class Concat(Primitive):
    axis: int


@dataclass(frozen=True, slots=True)
class Pieces(Concat):
    """Weights that are too large for one buffer. Like a view it is never stored, nor folded as a constant."""


@dataclass(frozen=True, slots=True)
class Gather(Primitive):
    """The data's element at the result's own index, but along `axis` at the position that the second input holds.

    The positions have the result's shape. Negative ones count from the end, and any outside the axis is an error.
    """

    axis: int
    clamps: bool = False  # instead, a position outside the axis means its last element


@dataclass(frozen=True, slots=True)
class Write(Primitive):
    """The first input, with the third's rows put at the slots of the second, where a `Gather` would read them.

    It is the epilogue of the kernel that computes the rows. `passes/writes.py` decides whether it is in place.
    """

    axis: int
    drops: bool = False  # whether a slot that is negative or past the axis drops its row, rather than being an error
    is_in_place: bool = False


@dataclass(frozen=True, slots=True)
class Inline(Primitive):
    """Its first input, which is never stored: each reader computes it anew from the other inputs.

    This is how a kernel gets an operand through a gather, or an index that costs less than a launch.
    """


@dataclass(frozen=True, slots=True)
class Require(Primitive):
    """Its first input. The run fails with `message` unless the second is true everywhere."""

    message: str


@dataclass(frozen=True, slots=True)
class Reduce(Primitive):
    """Folds `axes` with a scalar function, leaving each with size 1."""

    function: str
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class MatMul(Primitive):
    """[..., M, K] times [K, N] or [..., K, N], plus a bias [N] if there is a third input.

    The second input may have more columns than the result: they are padding.
    """

    of_bytes: bool = False  # each int32 holds four steps of K, lowest first: unsigned in the first input, else signed


@dataclass(frozen=True, slots=True)
class Project(Primitive):
    """[M, K] times the transposes of `Dequantize`d matrices [N, K], with the results side by side.

    With an `epsilon`, the rows first go through an RMS norm, whose gain [K] is the last input. If it `is_indexed`, the
    second input is a stack [E, N, K], and the third says which matrix each row takes [M]; then `terms` neighbouring
    rows may add up to one of the result. If it `is_grouped`, the rows come in tiles that take one matrix each, and the
    last input has each tile's matrix and how many of its rows count [tiles, 2]. The other rows' results are undefined.
    """

    epsilon: float | None = None
    is_indexed: bool = False
    is_grouped: bool = False
    terms: int = 1
    clamps: bool = False  # the choices, as a `Gather` does


@dataclass(frozen=True, slots=True)
class Attention(Primitive):
    """softmax(scale * Q K') V, for Q [B, H, T, D], K [B, G, S, D] and V [B, G, S, E].

    Each H / G neighbouring heads share keys and values. Further inputs are named by `extras`:
    - "ends" [B, T]: a query sees only that many keys, from 1 to S and never fewer than the query before it. Given a
      `window`, it sees only the last so many of those.
    - "bias" [B, H, T, S] is added to the scores. Where "mask" is false, the bias stands alone.
    - "sinks" [H] is the logit of one more key, whose value is 0.
    """

    scale: float
    window: int | None = None
    softcap: float | None = None  # the scaled scores go through softcap * tanh(x / softcap)
    skips_hidden: bool = False  # whether a key whose bias is -inf is left out, rather than given a weight of 0
    extras: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Window:
    """How a filter slides over the spatial axes."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def positions(self, spatial: Shape) -> Shape:
        axes = zip(spatial, self.before, self.after, self.spans, self.strides, strict=True)
        return tuple((size + before + after - span) // step + 1 for size, before, after, span, step in axes)


@dataclass(frozen=True, slots=True)
class Conv(Primitive):
    """[N, C, ...] filtered by [M, C / groups, ...], plus a bias [M] if there is a third input."""

    window: Window
    groups: int


@dataclass(frozen=True, slots=True)
class Depthwise(Primitive):
    """A convolution of each channel on its own, channels last: [N, ..., C] filtered by [..., C]."""

    window: Window


@dataclass(frozen=True, slots=True)
class Winograd(Primitive):
    """A 3x3 convolution, channels last: [N, H, W, C] by filters [planes, C, M] that are transformed for `tile`.

    There is a plane for each point or, if only columns of taps are transformed, three for each row of points.
    The filters may be more than the result's channels: they are padding.

    The transforms spread a pixel's rounding error over its patch, so an uneven patch is computed directly. For that
    there follow the filters' taps [9, C, M], and each channel's gain [C], which is its largest weight.
    """

    window: Window
    tile: int


@dataclass(frozen=True, slots=True)
class WinogradOutputs(Winograd):
    """Only the last transform, after the products. It takes the input, those [points, patches, M], and the taps."""


@dataclass(frozen=True, slots=True)
class Standalone(Primitive):
    """Has kernels of its own, which fuse with nothing. Its results are its `Part`s; it has the first one's shape."""


@dataclass(frozen=True, slots=True)
class Part(Primitive):
    number: int


@dataclass(frozen=True, slots=True)
class LinearAttention(Standalone):
    """A matrix of state S [D, E] for each head, which each token decays, adds to and reads: Mamba-2, or a delta rule.

    The inputs are queries and keys [B, T, G, D], values [B, T, H, E], decays [B, T, H], the first states [B, H, D, E],
    `marks` [B, M], and perhaps rates [B, T, H]. Each H / G neighbouring heads share queries and keys. A token makes
    S = decay * S + k u' and gives q' S, where u is v or, with rates, rate * (v - decay * S' k).

    The results are those outputs [B, T, H, E], and the states after each mark's count of tokens [B, M, H, D, E].
    A mark is from 1 to T.
    """


@dataclass(frozen=True, slots=True)
class Scatter(Standalone):
    """The data, with each update put where a `Gather` would read it, or folded into what is there by `function`."""

    axis: int
    function: str | None


@dataclass(frozen=True, slots=True)
class Scan(Standalone):
    """Each element folded with all before it along an axis."""

    function: str
    axis: int


@dataclass(frozen=True, slots=True)
class Suppress(Standalone):
    """Whether each box is kept, going through a line's boxes in order and dropping those that overlap a kept one.

    Its inputs are float32 low and high corners [lines, boxes, 4], how many of each line's boxes may be kept at all,
    the most to keep in a line, and the intersection over union above which a box is dropped.
    """


@dataclass(frozen=True, slots=True)
class RoiAlign(Standalone):
    """Regions of images [N, H, W, C] as [regions, rows, columns, C]: each bin's mean of bilinear samples.

    The other inputs are each region's top, left, height and width [regions, 4], and its image [regions]. As in ONNX's
    own tests, a maximum is over the four weighted terms of each sample, not over their sum.
    """

    samples: int  # along each axis of a bin; with 0, there is one for each pixel
    takes_maximum: bool


@dataclass(frozen=True, slots=True)
class Forest(Standalone):
    """The leaves that rows reach in decision trees, folded by `function` within each grove: [rows, groves, width].

    The inputs are integer keys [rows, columns], nodes [*, 4], roots [groves, trees] and leaves [*, width]. A node is a
    threshold, a column, a child and a leaf. A row goes to the child, or to the node after that if its key is greater.
    It stops at a node that is its own child.
    """

    function: str


@dataclass(frozen=True, slots=True)
class Coupling(Standalone):
    """The probabilities of classes [rows, K], from those of each beating each other [rows, K, K], with 0 for itself.

    It is the second method of Wu, Lin and Weng (2004), and stops where LIBSVM does.
    """


@dataclass(frozen=True, slots=True)
class TopK(Standalone):
    """The first elements of each row of a matrix in sorted order, and their int64 positions.

    Ties keep their order. NaN is above everything, and -0.0 equals 0.0.
    """

    largest: bool


@dataclass(frozen=True, slots=True)
class Stage:
    """One dependent matrix product of a recurrent step, and the arithmetic on each unit that follows it."""

    gates: range  # which of the weights multiply state 0
    states: tuple[Value, ...]  # the new ones, from scalar inputs named product[i], input[i], parameter[i] and state[i]


@dataclass(frozen=True, slots=True)
class Recurrent(Standalone):
    """A recurrence over T steps, in D directions, for B rows of U units. U is padded; the first `units` are real.

    Its inputs are the projected input [T, B, D, *, U], weights [D, G, K, U], parameters [D, *, U], initial states
    [S, D, B, U], and each row's length [B]. Its results are state 0 after each step [T, D, B, U], which is 0 past a
    row's length, and the last states.

    With a sixth input, the weights' sums over K [D, G, U], the weights are bytes as `MatMul` takes them. State 0 is
    then quantised to bytes before each product, by its range across all rows, and the product is scaled back.
    """

    stages: tuple[Stage, ...]
    is_reversed: tuple[bool, ...]
    units: int
