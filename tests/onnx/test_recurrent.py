import numpy as np
import onnx
import onnxruntime
import pytest

import clinfer
from clinfer.cli.check import relative_error
from tests.cases import assert_close
from tests.models import check_against_onnxruntime, of_node

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(case, kind, attributes="", *, units=5, steps=4, rows=3, depth=6, lengths=None, more=None):
    """A model of one layer with all its optional inputs, and its feeds."""
    directions, gates = 2 if "bidirectional" in attributes else 1, _GATES.get(kind, 4)
    feeds = {"x": case.array([steps, rows, depth]), "h": case.array([directions, rows, units]) / 2}
    feeds["lengths"] = np.array(lengths or [steps] * rows, np.int32)
    weights = {
        "w": case.array([directions, gates * units, depth]) / depth**0.5,
        "r": case.array([directions, gates * units, units]) / units**0.5,
        "b": case.array([directions, 2 * gates * units]) / 2,
    }
    inputs, outputs = "x, w, r, b, lengths, h", ["y", "y_h"]
    if gates == 4:
        feeds["c"], weights["p"] = case.array([directions, rows, units]), case.array([directions, 3 * units]) / 2
        inputs, outputs = f"{inputs}, c, p", [*outputs, "y_c"]
    inputs = ", ".join([inputs, *(name for name in more or () if name not in weights)])
    node = f"{', '.join(outputs)} = {kind}<{', '.join(filter(None, [f'hidden_size={units}', attributes]))}>({inputs})"
    model = of_node(node, feeds, **weights | (more or {}))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs[1:]))
    return model, feeds


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attribute"),
    [
        ("RNN", "clip=1.5"),
        ("GRU", "clip=1.5"),
        ("GRU", "linear_before_reset=1"),
        ("LSTM", "clip=1.5"),
        ("LSTM", "input_forget=1"),
    ],
)
@pytest.mark.sampled
def test_directions_and_sequence_lengths(case, kind, attribute, direction):
    check_against_onnxruntime(*layer(case, kind, f'direction="{direction}", {attribute}', lengths=[2, 4, 1]))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", '["HardSigmoid", "Softsign", "Sigmoid", "Elu"], activation_alpha=[0.3, 0.7], activation_beta=[0.4]'),
        ("GRU", '["Sigmoid", "ThresholdedRelu", "Sigmoid", "Softplus"], activation_alpha=[0.1]'),
        (
            "LSTM",
            '["Sigmoid", "LeakyRelu", "Affine", "Sigmoid", "Relu", "ScaledTanh"], '
            "activation_alpha=[0.1, 0.5, 2.0], activation_beta=[0.25, 0.5]",
        ),
    ],
)
def test_other_activations_in_each_direction(case, kind, attributes):
    check_against_onnxruntime(*layer(case, kind, f'direction="bidirectional", activations={attributes}'))


def test_an_empty_sequence_in_a_batch(case):
    check_against_onnxruntime(*layer(case, "LSTM", lengths=[0, 4, 3]))


@pytest.mark.parametrize("kind", _GATES)
def test_batch_first_is_the_same_layer_transposed(case, kind):
    model, feeds = layer(case, kind, 'direction="bidirectional"', lengths=[2, 4, 1])
    y, *states = clinfer.InferenceSession(model).run(None, feeds)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    swapped = {name: array.swapaxes(0, 1) if array.ndim == 3 else array for name, array in feeds.items()}
    wanted = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for pair in zip(clinfer.InferenceSession(model).run(None, swapped), wanted, strict=True):
        assert_close(*pair)


def test_new_lengths_and_batches_build_nothing(case):
    model, feeds = layer(case, "LSTM")
    session = check_against_onnxruntime(model, feeds)
    builds = session.stats().builds
    check_against_onnxruntime(model, layer(case, "LSTM", steps=7, rows=2)[1], session=session)
    assert session.stats().builds == builds


@pytest.mark.parametrize("length", [5, -1])
def test_a_length_outside_the_sequence_is_an_error(case, length):
    model, feeds = layer(case, "GRU", lengths=[1, length, 1])
    with pytest.raises(clinfer.Error, match="GRU 'y': a sequence length is out of range"):
        clinfer.InferenceSession(model).run(None, feeds)


@pytest.mark.parametrize("is_per_column", [False, True])
@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("uint8", 120)])
@pytest.mark.sampled
def test_dynamic_quantize_lstm(case, schedule, dtype, zero, is_per_column):
    shape, more = [2, 4 * 20][: 1 + is_per_column], {}
    for name, depth in {"w": 6, "r": 20}.items():
        # Seven bits, since on CPUs without VNNI onnxruntime saturates the sums of larger products.
        more[name] = (case.generator.integers(-63, 64, [2, depth, 4 * 20]) + zero).astype(dtype)
        more[f"{name}_scale"] = case.generator.uniform(0.003, 0.006, shape).astype(np.float32)
        more[f"{name}_zero"] = np.full(shape, zero, dtype)
    model, feeds = layer(case, "com.microsoft.DynamicQuantizeLSTM", 'direction="bidirectional"', units=20, more=more)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for pair in zip(clinfer.InferenceSession(model).run(None, feeds), peer.run(None, feeds), strict=True):
        assert relative_error(*pair) < 2e-3  # a few states round to the next byte


@pytest.mark.parametrize(("kind", "attributes"), [("LSTM", ""), ("GRU", ""), ("GRU", "linear_before_reset=1")])
@pytest.mark.sampled
def test_quantize_rnn_is_close_and_a_quarter_of_the_size(case, schedule, kind, attributes):
    model, feeds = layer(case, kind, attributes, units=256, depth=256, steps=6, rows=2)
    sessions = [clinfer.InferenceSession(model, quantize_rnn=choice) for choice in (True, False)]
    assert 0 < relative_error(*(session.run(["y"], feeds)[0] for session in sessions)) < 2e-2
    small, large = (sum(each.size for each in session._workspace.weights.buffers.values()) for session in sessions)
    assert small < 0.27 * large
