"""Branches, loops, functions, sequences and sizes that depend on data."""

import numpy as np
import onnx.parser
import pytest

import clinfer
from tests.models import check_against_onnxruntime, of_node, parse


def test_nested_branches_on_data_and_on_sizes(case):
    nodes = """
        total = ReduceSum<keepdims=0>(x) is_positive = Greater(total, zero) size = Size(x) is_long = Greater(size, four)
        t = If(is_positive) <
            then_branch = a () => (float[N] r) { r = If(is_long) <
                then_branch = b () => (float[N] s) { s = Mul(x, total) },
                else_branch = c () => (float[N] s) { s = Concat<axis=0>(x, x) }> },
            else_branch = d () => (float[N] r) { r = Neg(x) }>
        y = Add(t, total)
    """
    feeds = [{"x": sign * np.abs(case.array([size]))} for size in (3, 7, 9, 2) for sign in (1, -1)]
    model = of_node(nodes, feeds[0], zero=np.float32(0), four=4)
    assert check_against_onnxruntime(model, *feeds).stats().host_ops == []


def test_the_branch_not_taken_is_not_traced(case):
    nodes = """y = If(c) <then_branch = a () => (float[N] r) { r = Neg(x) },
                          else_branch = b () => (float[N] r) { r = Reshape(x, wrong) }>"""
    feeds = {"x": case.array([3]), "c": np.array(True)}
    session = clinfer.InferenceSession(of_node(nodes, feeds, wrong=[7]))
    assert np.array_equal(session.run(None, feeds)[0], -feeds["x"])
    with pytest.raises(clinfer.Error, match="cannot reshape"):
        session.run(None, feeds | {"c": False})


def test_arithmetic_on_a_lone_integer_ends_no_segment(case):
    nodes = """
        end = Add(n, two) t = Slice(x, n, end) is_late = Greater(end, six)
        y = If(is_late) <then_branch = a () => (float[M] r) { r = Neg(t) },
                         else_branch = b () => (float[M] r) { r = Abs(t) }>
    """
    feeds = [{"x": case.array([9]), "n": np.array([n])} for n in (0, 1, 2, 3, 5, 6, -4, 8, 2**63 - 1, 7)]
    session = check_against_onnxruntime(of_node(nodes, feeds[0], two=[2], six=6), *feeds)
    assert session.stats().launches == 1


def test_a_loop_with_a_growing_state_builds_no_more_as_it_runs_longer(case):
    nodes = """
        y, sums = Loop(most, yes, x) <body = b (int64 i, bool c, float[N] s) => (bool d, float[M] t, float total) {
            f = Cast<to=1>(i) more = Add(x, f) t = Concat<axis=0>(s, more)
            total = ReduceSum<keepdims=0>(t) d = Less(total, limit) }>
    """
    model = parse("(float[2] x, int64 most, float limit) => (float[N] y, float[T] sums)", nodes, yes=True)

    def feeds(most, limit):
        return {"x": case.array([2]), "most": np.array(most), "limit": np.array(limit, np.float32)}

    session = check_against_onnxruntime(model, feeds(0, 9), feeds(12, 1e9))
    builds = session.stats().builds
    check_against_onnxruntime(model, feeds(20, 1e9), feeds(20, 50), session=session)
    assert (session.stats().builds, session.stats().host_ops) == (builds, ["Loop 'y'"])


def test_all_trips_of_a_loop_share_a_plan_from_its_count_of_0_and_its_state_of_zeros(case):
    nodes = """
        size = Shape(w) start = ConstantOfShape(size)
        y = Loop(most, , start) <body = b (int64 i, bool c, float[70] s) => (bool d, float[70] t) {
            d = Identity(c) first = Reshape(i, one) end = Add(first, one) row = Slice(x, first, end) t = Add(s, row) }>
    """
    model = parse("(float[9] x, int64 most) => (float[70] y)", nodes, one=[1], w=np.zeros(70, np.float32))
    session = check_against_onnxruntime(model, {"x": case.array([9]), "most": np.array(1)})
    builds = session.stats().builds
    check_against_onnxruntime(model, {"x": case.array([9]), "most": np.array(8)}, session=session)
    assert (session.stats().builds, session.stats().launches) == (builds, 8)


def test_a_scan_along_other_axes_and_backwards(case):
    nodes = """
        last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1],
            body = b (float[A, C] s, float[A, C] e) => (float[A, C] t, float[A, C] u) { t = Add(s, e) u = Neg(t) }>
    """
    feeds = {"start": case.array([2, 3]), "x": case.array([2, 5, 3])}
    check_against_onnxruntime(of_node(nodes, feeds), feeds)


@pytest.mark.parametrize("lengths", ["", "lengths"])
def test_a_scan_at_opset_8_takes_a_batch_of_sequences(case, lengths):
    nodes = f"""
        last, y = Scan("{lengths}", start, x, x) <num_scan_inputs=2, directions=[0, 1],
            body = b (float[2] s, float[2] e, float[2] f) => (float[2] t, float[2] u) {{ t = Add(s, e) u = Mul(t, f) }}>
    """
    model = parse("(float[3, 2] start, float[3, 4, 2] x) => (float[3, 2] last, float[3, 4, 2] y)", nodes, 8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([4, 1, 3]), "lengths"))
    check_against_onnxruntime(model, {"start": case.array([3, 2]), "x": case.array([3, 4, 2])})


def test_sequences_in_and_out(case):
    nodes = """
        parts = SplitToSequence<axis=1>(x, two) longer = SequenceInsert(given, x, last) y = SequenceErase(longer, zero)
        first = SequenceAt(parts, zero) both = SequenceInsert(parts, first) z = ConcatFromSequence<axis=1>(both)
    """
    model = parse(
        "(float[2, 5] x, seq(float[]) given) => (seq(float[]) y, float[2, 7] z)", nodes, two=2, last=-1, zero=0
    )
    x, given = case.array([2, 5]), [case.array([1]), case.array([3, 1])]
    session = clinfer.InferenceSession(model)
    y, z = session.run(None, {"x": x, "given": given})
    assert session.get_inputs()[1].type == "seq(tensor(float))"
    assert [each.tolist() for each in y] == [x.tolist(), given[1].tolist()]
    assert np.array_equal(z, np.hstack([x, x[:, :2]]))
    with pytest.raises(clinfer.Error, match="position -1 is out of range for a sequence of 0"):
        session.run(None, {"x": x, "given": []})


def test_an_optional_input_may_be_left_out(case):
    nodes = """has = OptionalHasElement(x) y = If(has) <
        then_branch = a () => (float[1] r) { v = OptionalGetElement(x) r = Neg(v) },
        else_branch = b () => (float[1] r) { r = Identity(fallback) }>"""
    session = clinfer.InferenceSession(
        parse("(optional(float[1]) x) => (float[1] y)", nodes, fallback=np.ones(1, "f4"))
    )
    assert [session.run(None, feeds)[0].item() for feeds in ({}, {"x": [3.0]}, {"x": None})] == [1, -3, 1]


def _with_functions(functions):
    header = '<ir_version: 9, opset_import: ["" : 19, "own" : 1]>'
    main = "m (float[N] x) => (float[N] y) { a = own.Outer<slope=0.5>(x) y = own.Outer(a) }"
    prefix = '<domain: "own", opset_import: ["" : 19, "own" : 1]>'
    return onnx.parser.parse_model(f"{header} {main} " + " ".join(f"{prefix} {each}" for each in functions))


def test_local_functions_pass_attributes_on_and_have_defaults(case):
    outer = "Outer <slope: float = 2.0> (x) => (y) { a = own.Inner<alpha: float = @slope>(x) y = Add(a, x) }"
    inner = "Inner <alpha> (x) => (a) { a = LeakyRelu<alpha: float = @alpha>(x) }"
    (y,) = clinfer.InferenceSession(_with_functions([outer, inner])).run(None, {"x": [-2.0, 1.0]})
    assert y.tolist() == [-9, 4]


def test_a_local_function_may_take_a_sequence():
    outer = "Outer <slope> (x) => (y) { s = SequenceConstruct(x, x) y = own.Inner(s) }"
    inner = "Inner (s) => (y) { y = ConcatFromSequence<axis=0>(s) }"
    assert clinfer.InferenceSession(_with_functions([outer, inner])).run(None, {"x": [3.0]})[0].tolist() == [3] * 4


def test_a_function_that_calls_itself_is_an_error():
    with pytest.raises(clinfer.Error, match="'Outer' calls itself"):
        clinfer.InferenceSession(_with_functions(["Outer <slope> (x) => (y) { y = own.Outer(x) }"])).run(
            None, {"x": [1.0]}
        )


def test_a_rare_operator_runs_through_its_standard_body(case):
    feeds = [{"x": case.array([size, 3])} for size in (2, 5)]
    check_against_onnxruntime(of_node("a = Mish(x) y = Celu<alpha=0.5>(a)", feeds[0]), *feeds)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = NonZero(x)",
        "i = NonZero(x) t = Transpose(i) v = GatherND(x, t) n = Neg(v) y = ScatterND(x, t, n)",
        "c = ReduceMax<keepdims=0>(x, zero) b = Cast<to=9>(c) y = Compress<axis=1>(x, b)",
        "y = Unique(x)",
        "v, a, b, c = Unique<sorted=0>(x) y = Concat<axis=0>(a, b, c)",
        "v, a, b, c = Unique<axis=1>(x) y = Concat<axis=0>(a, b, c)",
        "y = CumSum<exclusive=1, reverse=1>(x, axis)",
    ],
)
@pytest.mark.sampled
def test_selections_and_running_sums(case, schedule, nodes):
    feeds = [{"x": case.array([2, size]).round() + 0} for size in (9, 40, 5000)] + [{"x": np.zeros((2, 3), np.float32)}]
    check_against_onnxruntime(of_node(nodes, feeds[0], zero=[0], axis=1), *feeds)


@pytest.mark.parametrize("attribute", ["", "<center_point_box=1>"])
@pytest.mark.parametrize("limits", ["most, overlap", "most, overlap, least"])
@pytest.mark.sampled
def test_non_max_suppression(case, schedule, attribute, limits):
    feeds = [{"boxes": np.abs(case.array([2, count, 4])), "scores": case.array([2, 3, count])} for count in (30, 41, 1)]
    constants = {"most": [7], "overlap": np.float32([0.2]), "least": np.float32([0.5])}
    check_against_onnxruntime(
        of_node(f"y = NonMaxSuppression{attribute}(boxes, scores, {limits})", feeds[0], **constants), *feeds
    )


def test_a_range_of_floats_up_to_a_size_is_traced_once(case):
    feeds = [{"x": case.array([size])} for size in (5, 9, 12)]
    nodes = "n = Size(x) stop = Cast<to=1>(n) r = Range(zero, stop, one) y = Add(x, r)"
    model = of_node(nodes, feeds[0], zero=np.float32(0), one=np.float32(1))
    assert check_against_onnxruntime(model, *feeds).stats().builds == 1
