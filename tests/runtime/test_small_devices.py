"""A device that claims little, through CLINFER_LIMITS."""

import numpy as np
import pytest

import clinfer
from tests.llm.files import write_model
from tests.models import check_against_onnxruntime, of_node, parse


def test_a_cap_lowers_a_limit_and_never_raises_one(monkeypatch):
    monkeypatch.delenv("CLINFER_LIMITS", raising=False)
    device = clinfer.devices()[0]
    own = device.limits
    monkeypatch.setenv("CLINFER_LIMITS", "work_group_size=64, local_memory=16K has_float64=0 memory=999999G")
    capped = device.limits
    assert (capped.work_group_size, capped.local_memory, capped.has_float64) == (64, 2**14, False)
    assert (capped.memory, capped.largest_buffer) == (own.memory, own.largest_buffer)


@pytest.mark.parametrize("setting", ["speed=1", "memory", "memory=-1", "memory=1T", "local_memory=1K"])
def test_a_bad_cap_is_named(monkeypatch, setting):
    monkeypatch.setenv("CLINFER_LIMITS", setting)
    with pytest.raises(clinfer.Error, match=f"CLINFER_LIMITS has '{setting}'"):
        clinfer.InferenceSession(parse("(float[1] x) => (float[1] y)", "y = Neg(x)"))


def test_without_float64_only_a_model_that_needs_it_is_refused(monkeypatch):
    monkeypatch.setenv("CLINFER_LIMITS", "has_float64=0")
    feeds = {"x": np.arange(3.0)}
    with pytest.raises(clinfer.Error, match="float64"):
        clinfer.InferenceSession(of_node("y = Exp(x)", feeds)).run(None, feeds)
    feeds = {"x": np.arange(3)}
    check_against_onnxruntime(of_node("f = Cast<to=1>(x) y = Exp(f)", feeds), feeds)


@pytest.mark.parametrize(
    ("node", "x", "weights"),
    [
        ("y = MatMul(x, w)", (5, 70), {"w": (70, 700)}),
        ("y = MatMul(x, w)", (1, 300), {"w": (300, 150)}),
        ("p = Gemm<transB=1>(x, w, b) y = Relu(p)", (3, 70), {"w": (500, 70), "b": (500,)}),
        ("y = Conv<pads=[1, 1, 1, 1]>(x, w, b)", (1, 16, 8, 8), {"w": (160, 16, 3, 3), "b": (160,)}),
        ("t = Transpose(w) y = MatMul(x, t)", (2, 70), {"w": (500, 70)}),
        ("p = Mul(x, w) y = ReduceSum(p)", (100,), {"w": (1, 500, 100)}),
        ("a = MatMul(x, w) b = MatMul(x, v) y = Add(a, b)", (4, 64), {"w": (64, 200), "v": (64, 200)}),
    ],
)
@pytest.mark.sampled
def test_weights_beyond_one_buffer_are_split(monkeypatch, case, schedule, node, x, weights):
    monkeypatch.setenv("CLINFER_LIMITS", "largest_buffer=64K")
    feeds = {"x": case.array(x)}
    check_against_onnxruntime(of_node(node, feeds, **{k: case.array(v) for k, v in weights.items()}), feeds)


def test_a_split_table_is_gathered_from_and_still_checked(monkeypatch, case, schedule):
    monkeypatch.setenv("CLINFER_LIMITS", "largest_buffer=64K")
    feeds = {"x": np.array([0, 191, 192, -1, 999, 384, 500])}
    session = check_against_onnxruntime(of_node("y = Gather(w, x)", feeds, w=case.array([1000, 60])), feeds)
    with pytest.raises(clinfer.Error, match="axis of size 1000"):
        session.run(None, {"x": [1, 1000]})


@pytest.mark.parametrize(("architecture", "kind"), [("llama", "F16"), ("gemma3", "Q8_0"), ("phi3", "Q6_K")])
@pytest.mark.slow
def test_a_language_model_with_split_weights(monkeypatch, tmp_path, schedule, architecture, kind):
    path, ids = write_model(tmp_path / "m.gguf", architecture, [kind], layers=1, width=256), [5, 285, 0, 140, 200]

    def answers():
        with clinfer.LanguageModel(path, context=16, precision="fp32") as model:
            reply = model.generate(ids, max_tokens=4)
            return model.logits(ids), list(reply) and reply.ids

    logits, tokens = answers()
    monkeypatch.setenv("CLINFER_LIMITS", "largest_buffer=64K")
    split_logits, split_tokens = answers()
    np.testing.assert_allclose(split_logits, logits, atol=2e-3)
    assert split_tokens == tokens


@pytest.mark.parametrize(
    ("limits", "message"), [("largest_buffer=1M", "largest buffer"), ("memory=2M", "this run needs .* the device has")]
)
def test_a_result_too_large_is_refused_before_anything_is_allocated(monkeypatch, limits, message):
    monkeypatch.setenv("CLINFER_LIMITS", limits)
    model = parse("(float[N, 1] a, float[1, M] b) => (float[N, M] y)", "p = Mul(a, b) y = Softmax(p)")
    session = clinfer.InferenceSession(model)

    def run(size):
        return session.run(None, {"a": np.ones((size, 1), np.float32), "b": np.ones((1, size), np.float32)})[0]

    for _ in ("before any plan", "beside one"):
        with pytest.raises(clinfer.Error, match=message):
            run(1000)
        assert session.stats().device_bytes < 2**16
        assert np.allclose(run(4), 0.25)
