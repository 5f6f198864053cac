"""Random graphs. Each step takes a value and gives another, of about the same magnitude."""

from clinfer.ir import build, views
from clinfer.ir.primitives import Window
from clinfer.ir.sizes import current
from clinfer.ir.value import apply, iota, where
from clinfer.nn import activations, indexing, reductions, windows


def random_window(case, spatial, widest=3):
    """A window that fits, with a different stride, dilation and pads on each axis."""
    axes = []
    for size in spatial:
        kernel, dilation = case.randint(1, widest), case.choice([1, 1, 2])
        before, after = case.choice([0, 0, 1, 2]), case.choice([0, 0, 1, 2])
        after += max(0, (kernel - 1) * dilation + 1 - current(size) - before - after)
        axes.append((kernel, case.choice([1, 1, 2, 3]), dilation, before, after))
    return Window(*zip(*axes, strict=True))


def permute(case, x):
    return x.permute(case.sample(range(x.rank), x.rank))


def reshape(case, x):
    axis = case.randrange(x.rank)
    if axis and case.random() < 0.6:
        return x.reshape((*x.shape[: axis - 1], x.shape[axis - 1] * x.shape[axis], *x.shape[axis + 1 :]))
    factor = case.choice([n for n in (1, 2, 3, 4) if x.shape[axis] % n == 0])
    return views.split_axis(x, axis, *case.sample([factor, x.shape[axis] // factor], 2))


def narrow(case, x):
    axis, step = case.randrange(x.rank), case.choice([1, 1, 2, -1])
    size = x.shape[axis]
    start = 1 if size > 1 and case.random() < 0.5 else 0
    return views.narrow(x, axis, size - 1 - start if step < 0 else start, -((start - size) // abs(step)), step)


def pad(case, x):
    return views.pad_axis(
        x, case.randrange(x.rank), case.choice([0, 1, 4]), case.choice([0, 1, 4]), case.choice([0, 1.5])
    )


def broadcast(case, x):
    return x.broadcast_to((case.randint(1, 3), *x.shape))


def concat(case, x):
    axis = case.randrange(x.rank)
    parts = [x, case.operand(views.replaced(x.shape, axis, case.fixed(8)), x.dtype), -x]
    return build.concat(case.sample(parts, case.randint(2, 3)), axis)


def take(case, x):
    axis = case.randrange(x.rank)
    if x.shape[axis] == 0:
        return x

    def positions(shape):
        return case.generator.integers(-current(x.shape[axis]), current(x.shape[axis]), shape)

    return indexing.take(x, case.input([case.size(9)], "int64", positions), axis)


def arithmetic(case, x):
    other = case.operand([case.choice([1, size]) for size in x.shape[case.randrange(x.rank) :]], x.dtype)
    return apply(case.choice(["add", "sub", "mul", "max"]), *case.sample([x, other], 2))


def scale(case, x):
    return case.choice([x * 0.5, x / 1.5, x + 1])


def activation(case, x):
    return case.choice([activations.relu, activations.gelu, activations.sigmoid])(x)


def mask(case, x):
    axis = case.randrange(x.rank)
    return where(views.along_axis(iota(x.shape[axis]), axis, x.rank) < 2, x, 0.25)


def residual(case, x):
    return x + activation(case, x)


def reduce(case, x):
    axes = case.sample(range(x.rank), case.randint(1, min(2, x.rank)))
    return x if 0 in x.shape else case.choice([reductions.mean(x, axes), build.reduce("max", x, axes)])


def normalise(case, x):
    axis = case.randrange(x.rank)
    return case.choice([reductions.softmax(x, axis), reductions.standardize(x, [axis], 0.1)[0]])


def matmul(case, x):
    x = x if x.rank > 1 else x.reshape([1, *x.shape])
    batch = x.shape[:-2] if case.random() < 0.3 else ()
    return (
        build.matmul(x, case.operand([*batch, x.shape[-1], case.size(17)], x.dtype))
        / max(current(x.shape[-1]), 1) ** 0.5
    )


def conv(case, x):
    if not 3 <= x.rank <= 5 or 0 in x.shape[1:]:
        return x
    channels, window = int(x.shape[1]), random_window(case, x.shape[2:])
    groups = case.choice([1, channels])
    weights = case.weights([channels if groups > 1 else case.fixed(17), channels // groups, *window.kernel], x.dtype)
    return build.conv(x, weights / current(weights.size // weights.shape[0]) ** 0.5, None, window, groups)


def pool(case, x):
    if not 3 <= x.rank <= 4 or 0 in x.shape:
        return x
    return windows.pool("add", x, random_window(case, x.shape[2:], widest=2)) / 2


VIEWS = [permute, reshape, narrow, pad, broadcast]
ELEMENTWISE = [concat, take, arithmetic, scale, activation, mask, residual]
ALL = [*VIEWS, *ELEMENTWISE, reduce, normalise, matmul, conv, pool]


def random_graph(case, steps=ALL, length=6):
    """Outputs of a chain of steps: its end, and now and then a value on the way, which then has two users."""
    x, outputs = case.input([case.size(9) for _ in range(case.randint(1, 4))]), []
    for _ in range(length):
        if case.random() < 0.15:
            outputs.append(x)
        if current(x.size) < 3000:
            x = case.choice(steps)(case, x)
    return [*outputs, x]
