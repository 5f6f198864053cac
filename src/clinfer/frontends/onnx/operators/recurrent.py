"""RNN, GRU and LSTM, and onnxruntime's LSTM with int8 weights."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, apply, full, require_shape, where
from clinfer.ir.views import narrow
from clinfer.nn import activations as nn
from clinfer.nn import cells, quantized
from clinfer.nn.recurrent import Cell, Weights, run_layer

_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each function, then the defaults of its alpha and beta, if it takes them.
_FUNCTIONS: dict[str, tuple[Callable[..., Value], *tuple[float, ...]]] = {
    "relu": (nn.relu,),
    "tanh": (lambda x: apply("tanh", x),),
    "sigmoid": (nn.sigmoid,),
    "softplus": (nn.softplus,),
    "softsign": (lambda x: x / (apply("abs", x) + 1),),
    "leakyrelu": (nn.leaky_relu, 0.01),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), 1),
    "elu": (lambda x, alpha: where(x < 0, (apply("exp", x) - 1) * alpha, x), 1),
    "affine": (lambda x, alpha, beta: x * alpha + beta, 1, 0),
    "scaledtanh": (lambda x, alpha, beta: apply("tanh", x * beta) * alpha, 1, 1),
    "hardsigmoid": (nn.hard_sigmoid, 0.2, 0.5),
}


class _Layer:
    """The inputs and attributes that all these operators share, checked and in the form that `run_layer` takes."""

    def __init__(
        self, x: Value, gates: int, units: int, defaults: Sequence[str],
        *, hidden_size: int | None = None, direction: str = "forward", layout: int = 0, clip: float | None = None,
        activations: Sequence[str] = (), activation_alpha: Sequence[float] = (), activation_beta: Sequence[float] = (),
    ) -> None:  # fmt: skip
        if x.rank != 3 or x.dtype.kind != "f":
            raise InputError(f"X must be floats of rank 3, not {x.dtype} of shape {show(x.shape)}")
        if direction not in _REVERSED:
            raise ModelError(f"the direction {direction!r} is not known")
        self.is_reversed, self.is_batch_first, self.dtype = _REVERSED[direction], bool(layout), x.dtype
        self.directions, self.gates, self.units = len(self.is_reversed), gates, hidden_size or units
        x = x.broadcast_to([*x.shape[:2], int(x.shape[2])])  # the weights fix it
        self.x = self._widened(x.permute([1, 0, 2]) if layout else x)
        functions = _functions(activations or list(defaults) * self.directions, activation_alpha, activation_beta)
        if len(functions) < len(defaults) * self.directions:
            raise ModelError(f"{len(defaults) * self.directions} activations are needed")
        by_direction = [functions[n * len(defaults) :] for n in range(self.directions)]
        self.functions = cells.Activations(by_direction, clip)

    def _widened(self, value: Value) -> Value:
        return value.cast(computed_as(self.dtype))

    def float_weights(self, w: Value, r: Value, quantize: bool = False) -> tuple[Weights, Weights]:
        def weights(name: str, value: Value, depth: int) -> Weights:
            require_shape(value, [self.directions, self.gates * self.units, depth], name)
            shaped = (
                self._widened(value).reshape([self.directions, self.gates, self.units, depth]).permute([0, 3, 1, 2])
            )
            return Weights(shaped).quantized() if quantize and shaped.dtype == FLOAT32 else Weights(shaped)

        return weights("W", w, int(self.x.shape[2])), weights("R", r, self.units)

    def byte_weights(self, name: str, value: Value, depth: int, scale: Value, zero: Value) -> Weights:
        columns = self.gates * self.units
        require_shape(value, [self.directions, depth, columns], name)

        def per_column(given: Value, role: str) -> Value:
            require_shape(given, [self.directions, columns][: max(given.rank, 1)], f"{name}_{role}")
            spread = given.reshape([self.directions, given.size // self.directions]).broadcast_to(
                [self.directions, columns]
            )
            return spread.reshape([self.directions, 1, self.gates, self.units])

        values, zero = quantized.with_type(value, per_column(zero, "zero_point"), signed=True)
        return Weights(
            values.reshape([self.directions, depth, self.gates, self.units]), per_column(scale, "scale"), zero
        )

    def vectors(self, name: str, value: Value | None, count: int) -> list[Value]:
        """[D, count * H] as that many of [D, H], which are zeros if it is not given."""
        shape = [self.directions, count * self.units]
        value = self._widened(value or full(shape, 0, self.dtype))
        require_shape(value, shape, name)
        return [narrow(value, 1, n * self.units, self.units) for n in range(count)]

    def state(self, name: str, value: Value | None) -> Value:
        shape = [self.directions, self.x.shape[1], self.units]
        if value is None:
            return full(shape, 0, self.x.dtype)
        require_shape(value, [shape[1], shape[0], shape[2]] if self.is_batch_first else shape, name)
        return self._widened(value.permute([1, 0, 2]) if self.is_batch_first else value).broadcast_to(shape)

    def run(
        self,
        weights: tuple[Weights, Weights],
        biases: Sequence[Value],
        cell: Cell,
        states: list[Value],
        lengths: Value | None,
    ) -> list[Value]:
        bias = build.concat(biases, 1).reshape([self.directions, self.gates, self.units])
        if lengths is not None:
            require_shape(lengths, self.x.shape[1:2], "sequence_lens")
        y, states = run_layer(self.x, *weights, bias, cell, states, lengths, self.is_reversed)
        if lengths is not None:  # onnxruntime's choice for an empty sequence, which the specification leaves open
            states = [where(lengths.reshape([lengths.size, 1]) > 0, state, 0) for state in states]
        if self.is_batch_first:
            y, states = y.permute([2, 0, 1, 3]), [state.permute([1, 0, 2]) for state in states]
        return [each.cast(self.dtype) for each in (y, *states)]

    def summed_biases(self, b: Value | None) -> list[Value]:
        biases = self.vectors("B", b, 2 * self.gates)
        return [own + recurrent for own, recurrent in zip(biases[: self.gates], biases[self.gates :], strict=True)]


def _functions(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[cells.Function]:
    """Each function that takes an alpha or a beta takes the next one."""
    supplies = iter(alphas), iter(betas)

    @cache  # equal functions come out as one, so that two directions share their code
    def bound(name: str, *arguments: float) -> cells.Function:
        return lambda x: _FUNCTIONS[name][0](x, *arguments)

    if unknown := [name for name in names if name.lower() not in _FUNCTIONS]:
        raise ModelError(f"the activation {unknown[0]!r} is not known")
    return [bound(name.lower(), *map(next, supplies, _FUNCTIONS[name.lower()][1:])) for name in names]


@operator("RNN", since=7)
def rnn(
    x: Value, w: Value, r: Value, b: Value | None = None, lengths: Value | None = None, h: Value | None = None,
    **attributes: Any,
) -> list[Value]:  # fmt: skip
    layer = _Layer(x, 1, int(r.shape[-1]), ["Tanh"], **attributes)
    cell, states = cells.plain(layer.functions), [layer.state("initial_h", h)]
    return layer.run(layer.float_weights(w, r), layer.summed_biases(b), cell, states, lengths)


@operator("GRU", since=7)
def gru(
    x: Value, w: Value, r: Value, b: Value | None = None, lengths: Value | None = None, h: Value | None = None,
    *, linear_before_reset: int = 0, quantize_rnn: bool, **attributes: Any,
) -> list[Value]:  # fmt: skip
    layer = _Layer(x, 3, int(r.shape[-1]), ["Sigmoid", "Tanh"], **attributes)
    biases, states = layer.summed_biases(b), [layer.state("initial_h", h)]
    if linear_before_reset:
        _, _, biases[2], _, _, hidden_bias = layer.vectors("B", b, 6)
        cell = cells.gru_reset_after(layer.functions, hidden_bias)
    else:
        cell, states = cells.gru_reset_before(layer.functions), states * 3
    return layer.run(layer.float_weights(w, r, quantize_rnn), biases, cell, states, lengths)[:2]


@operator("LSTM", since=7)
def lstm(
    x: Value, w: Value, r: Value, *others: Value | None, input_forget: int = 0, quantize_rnn: bool, **attributes: Any
) -> list[Value]:
    layer = _Layer(x, 4, int(r.shape[-1]), ["Sigmoid", "Tanh", "Tanh"], **attributes)
    return _run_lstm(layer, layer.float_weights(w, r, quantize_rnn), input_forget, *others)


@operator("DynamicQuantizeLSTM", domain="com.microsoft")
def dynamic_quantize_lstm(
    x: Value, w: Value, r: Value, *others: Any, input_forget: int = 0, **attributes: Any
) -> list[Value]:
    *optional, w_scale, w_zero, r_scale, r_zero = others
    layer = _Layer(x, 4, int(r.shape[1]), ["Sigmoid", "Tanh", "Tanh"], **attributes)
    weights = layer.byte_weights("W", w, int(x.shape[2]), w_scale, w_zero)
    return _run_lstm(
        layer, (weights, layer.byte_weights("R", r, layer.units, r_scale, r_zero)), input_forget, *optional
    )


def _run_lstm(
    layer: _Layer, weights: tuple[Weights, Weights], input_forget: int,
    b: Value | None = None, lengths: Value | None = None, h: Value | None = None, c: Value | None = None,
    peepholes: Value | None = None,
) -> list[Value]:  # fmt: skip
    cell = cells.lstm(
        layer.functions, layer.vectors("P", peepholes, 3) if peepholes else [], is_coupled=bool(input_forget)
    )
    states = [layer.state("initial_h", h), layer.state("initial_c", c)]
    return layer.run(weights, layer.summed_biases(b), cell, states, lengths)
