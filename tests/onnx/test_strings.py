"""Tensors of strings, and counts of n-grams."""

import numpy as np
import onnxruntime
import pytest

import clinfer
from tests.models import check_against_onnxruntime, of_node


def text(values):
    return np.array(values, object)


def check(nodes, *inputs, **weights):
    model = of_node(nodes, {"x": inputs[0]}, 21, **weights)
    session, peer = clinfer.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    for x in inputs:
        (found,), (wanted,) = (each.run(None, {"x": x}) for each in (session, peer))
        np.testing.assert_array_equal(found, wanted, strict=True)
    return session


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(x)",
        "y = StringConcat(x, word)",
        "y, n = StringSplit(x)",
        "y, n = StringSplit<maxsplit=1>(x)",
        'y, n = StringSplit<delimiter=" ">(x)',
        't, y = StringSplit<delimiter="a", maxsplit=1>(x)',
        'y = RegexFullMatch<pattern="[a-z]+ ?[0-9]*">(x)',
        "y = Equal(x, word)",
        'c = Constant<value_string="pear"> () e = Equal(x, c) y = Where(e, word, x)',
        "g = Gather<axis=1>(x, places) y = Transpose(g)",
        "a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(b, x, a)",
        "s = Shape(x) n = ReduceProd(s) y = Reshape(x, n)",
        "y = Unique(x)",
        "u, i, y = Unique(x)",
        "s = SplitToSequence<axis=1>(x) r = SequenceErase(s) y = ConcatFromSequence<axis=0>(r)",
        "y = Scan(x) <num_scan_inputs=1, body = b (string[N] e) => (string[N] r) { r = StringConcat(e, e) }>",
    ],
)
def test_operators_on_strings(nodes):
    first, second = text([["pear", " a  fig b "], ["", "größe 12"]]), text([["plum 7", "apple", "pear", "apple"]])
    check(nodes, first, second, word=text(["apple"]), places=[1, 0, 1])


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ('stopwords=["the"], case_change_action="UPPER"', ["ÉTÉ"]),
        ('stopwords=["the"], is_case_sensitive=1', ["The", "été"]),
        ('stopwords=["THE", "Été"]', [""]),
    ],
)
def test_normalising(attributes, wanted):
    feeds = {"x": text([["The", "été", "the"]])}
    (found,) = clinfer.InferenceSession(of_node(f"y = StringNormalizer<{attributes}>(x)", feeds)).run(None, feeds)
    assert found.tolist() == [wanted]


def test_casts_to_and_from_strings():
    check("n = Neg(x) y = Cast<to=8>(n)", np.float32([0.1, 3, 1e20, np.nan, np.inf, -np.inf]))
    check("y = CastLike(x, word)", np.array([2**60 + 1, -4]), word=text([""]))
    check("n = Cast<to=1>(x) y = Neg(n)", text(["1e-5", "+INF", "nan", "3"]))
    check("y = Cast<to=7>(x)", text([str(2**60 + 1), "-100.5"]))


def test_strings_come_in_any_form_and_stay_on_the_host():
    session = check("y = StringConcat(x, x)", text(["a"]))
    for given in (["é"], np.array(["é"]), ["é".encode()]):
        assert session.run(None, {"x": given}, on_device=True)[0].tolist() == ["éé"]
    assert (session.get_inputs()[0].type, session.stats().host_ops) == ("tensor(string)", ["StringConcat 'y'"])


@pytest.mark.parametrize(
    ("nodes", "given", "message"),
    [
        ("y = Identity(x)", [1.5], "cannot be read as strings"),
        ("y = Add(x, x)", ["a"], "Add 'y': it is not supported for strings"),
        ("y = Cast<to=1>(x)", ["a"], "cannot be read as float32"),
        ("n = Shape(x) y = StringSplit(n)", ["a"], "it takes strings, not int64"),
        ('y = RegexFullMatch<pattern="(">(x)', ["a"], "the pattern '.' is not valid"),
        ('y = RegexFullMatch<pattern="(?=a)a">(x)', ["a"], "is not valid"),
    ],
)
def test_errors(nodes, given, message):
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(of_node(nodes, {"x": text(["a"])}, 21)).run(None, {"x": given})


@pytest.mark.parametrize(
    ("pattern", "given", "matches"),
    [
        ("[[:alpha:]]+", ["ab", "a:", "é"], [True, False, False]),
        (r"\pL\p{Greek}", ["aβ", "ab"], [True, False]),
        ("(?i)é", ["É", "e"], [True, False]),
        (r"a\s", ["a ", "a\v"], [True, False]),
        ("(a+)+b", ["a" * 200, "aab"], [False, True]),  # backtracking would never end
    ],
)
def test_patterns_are_those_of_re2(pattern, given, matches):
    model = of_node('y = RegexFullMatch<pattern="">(x)', {"x": text(given)}, 21)
    model.graph.node[0].attribute[0].s = pattern.encode()
    assert clinfer.InferenceSession(model).run(None, {"x": given})[0].tolist() == matches


@pytest.mark.parametrize(("locale", "upper"), [("en_US", "II"), ("tr_TR.UTF-8", "İI")])
def test_case_follows_the_locale(locale, upper):
    node = f'y = StringNormalizer<case_change_action="UPPER", locale="{locale}">(x)'
    given = {"x": text(["i\N{LATIN SMALL LETTER DOTLESS I}"])}
    assert clinfer.InferenceSession(of_node(node, given, 21)).run(None, given)[0].tolist() == [upper]


@pytest.mark.seeds(24)
@pytest.mark.parametrize("pool", ["int64s", "strings"])
def test_counting_n_grams(case, pool):
    draw, items = case.generator, np.arange(3) if pool == "int64s" else text(["b", "", "a"])
    grams = items[[1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 0, 1, 1, 0]].tolist()
    attributes = (
        f"pool_{pool}={grams}, ngram_counts=[0, 2, 8], ngram_indexes={draw.permutation(7).tolist()}, "
        f"weights={draw.random(7).round(2).tolist()}, mode='{draw.choice(['TF', 'IDF', 'TFIDF'])}', "
        f"min_gram_length={draw.integers(1, 3)}, max_gram_length={draw.integers(2, 4)}, "
        f"max_skip_count={draw.integers(3)}"
    ).replace("'", '"')
    batch = (2,) * draw.integers(2)
    feeds = [{"x": draw.choice(items, (*batch, length))} for length in (30, 2)]
    check_against_onnxruntime(of_node(f"y = TfIdfVectorizer<{attributes}>(x)", feeds[0]), *feeds)
