"""The ai.onnx.ml operators against onnxruntime: as scikit-learn, LightGBM and XGBoost export them, and one by one."""

import numpy as np
import onnx
import onnxruntime
import pytest

import clinfer
from tests.cases import assert_close
from tests.models import of_node, parse

pytestmark = pytest.mark.filterwarnings("ignore")


def check(model, feeds):
    session, peer = clinfer.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    for found, wanted in zip(session.run(None, feeds), peer.run(None, feeds), strict=True):
        if isinstance(wanted, list):
            assert [list(each) for each in found] == [list(each) for each in wanted]
            found, wanted = (np.float32([list(each.values()) for each in maps]) for maps in (found, wanted))
        assert found.dtype == wanted.dtype
        assert_close(found, wanted)
    return session, peer


def estimator(text):
    """From code in which scikit-learn's classes need no imports."""
    from sklearn.pipeline import make_pipeline
    from sklearn.utils import all_estimators

    model = eval(f"make_pipeline({text})", dict(all_estimators(), make_pipeline=make_pipeline))
    return model.set_params(**{name: 0 for name in model.get_params() if name.endswith("random_state")})


def table(case, labels, missing=0):
    x = case.array([240, 5])
    x[:, 4] = np.abs(x[:, 4] * 2).round()
    signal = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 4] % 2
    y = signal if labels is None else np.array(labels)[np.argsort(np.argsort(signal)) * len(labels) // len(x)]
    x[:, :4][case.generator.random([240, 4]) < missing] = np.nan
    return x, y


@pytest.mark.parametrize(
    ("steps", "labels"),
    [
        ("StandardScaler(), MLPClassifier(8, max_iter=20)", [3, 5, 9]),
        ("RobustScaler(), Normalizer(), LogisticRegression()", ["no", "yes"]),
        ("SelectKBest(k=3), Binarizer(), LogisticRegression()", [0, 1, 2]),
        ("KBinsDiscretizer(encode='onehot-dense'), Ridge()", None),
        ("RandomForestClassifier(9, min_samples_leaf=7)", ["a", "b", "c"]),
        ("ExtraTreesClassifier(9, min_samples_leaf=7)", [4, 7]),
        ("GradientBoostingClassifier(n_estimators=40)", [0, 1]),
        ("GradientBoostingClassifier(n_estimators=5)", [0, 1, 2]),
        ("DecisionTreeClassifier()", list(range(20))),
        ("RandomForestRegressor(70)", None),
        ("IsolationForest(n_estimators=2)", None),
        ("SVC()", [0, 1]),
        ("SVC(kernel='poly', coef0=1)", ["a", "b", "c", "d"]),
        ("SVC(probability=True)", [1, 2, 3]),
        ("SVC(kernel='sigmoid', probability=True)", [0, 1]),
        ("SVR()", None),
        ("OneClassSVM(kernel='linear')", None),
        ("KNeighborsClassifier(3)", [0, 1]),
        ("GaussianNB()", ["a", "b"]),
    ],
)
@pytest.mark.sampled
def test_scikit_learn(case, schedule, steps, labels):
    import skl2onnx

    x, y = table(case, labels)
    model = skl2onnx.to_onnx(estimator(steps).fit(x[:200], y[:200]), x, target_opset={"": 18, "ai.onnx.ml": 3})
    session, peer = check(model, {"X": x[200:]})
    assert [each.type for each in session.get_outputs()] == [each.type for each in peer.get_outputs()]


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ("TfidfVectorizer(), LogisticRegression()", [["The ferry leaves"], ["a ferry, a bus"], ["bus leaves late"]]),
        ("OneHotEncoder(handle_unknown='ignore'), LogisticRegression()", [["a", "x"], ["b", "x"], ["c", "é"]]),
        ("OrdinalEncoder(), DecisionTreeClassifier()", [["a", "x"], ["b", "x"], ["c", "é"]]),
        ("OneHotEncoder(), LogisticRegression()", [[1, 7], [4, 7], [2, 9]]),
        ("SimpleImputer(), LogisticRegression()", np.float32([[1, np.nan], [np.nan, 7], [2, 9]])),
    ],
    ids=["words", "one_hot_words", "ordinal", "one_hot", "missing"],
)
def test_scikit_learn_on_categories(steps, rows):
    import skl2onnx

    x = np.array(rows)
    fitted = estimator(steps).fit(x[:, 0] if "Tfidf" in steps else x, [0, 1, 1])
    options = {type(fitted[0]): {"locale": "C"}} if "Tfidf" in steps else None
    model = skl2onnx.to_onnx(fitted, x, target_opset={"": 18, "ai.onnx.ml": 3}, options=options)
    check(model, {"X": x.astype(object) if x.dtype.kind == "U" else x})


@pytest.mark.parametrize("labels", [None, [0, 1], [0, 1, 2]], ids=["regression", "binary", "classes"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.sampled
def test_boosting_with_missing_values(case, schedule, library, labels):
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    (x, y), kind = table(case, labels, missing=0.1), "Classifier" if labels else "Regressor"
    if library == "lightgbm":
        fitted = getattr(lightgbm, f"LGBM{kind}")(n_estimators=40, verbose=-1, n_jobs=1, min_data_per_group=5)
        fitted.fit(x[:200], y[:200], categorical_feature=[4])
    else:
        fitted = getattr(xgboost, f"XGB{kind}")(n_estimators=40, n_jobs=1).fit(x[:200], y[:200])
    model = getattr(onnxmltools, f"convert_{library}")(fitted, initial_types=[("X", FloatTensorType([None, 5]))])
    for rows in x[200:], x[:1]:
        check(model, {"X": rows})


EDGES = [0.0, -0.0, 1e-42, -1e-42, 0.1, -0.1, 1, -1, np.inf, -np.inf, np.nan]


def random_trees(case, dtype, count=12):
    """Each branch's children come after it, so they may be shared."""
    modes, children = case.generator.integers(0, 7, count, np.uint8), {}
    for side in "true", "false":
        ids = [case.randrange(n + 1, 2 * count) for n in range(count)]
        children[f"nodes_{side}leafs"] = [int(each >= count) for each in ids]
        children[f"nodes_{side}nodeids"] = [each % count for each in ids]
    members = [each for _ in range((modes == 6).sum()) for each in (*case.sample(EDGES[:-1], 3), np.nan)]
    arrays = {"nodes_modes": modes, "nodes_splits": np.array(case.choices(EDGES, k=count), dtype)}
    arrays |= {"leaf_weights": case.array([count], dtype)} | (
        {"membership_values": np.array(members, dtype)} if members else {}
    )
    return children | arrays | {
        "tree_roots": [0, 1, 2], "n_targets": 3, "aggregate_function": case.randrange(4),
        "nodes_featureids": case.choices(range(3), k=count), "leaf_targetids": case.choices(range(3), k=count),
        "nodes_missing_value_tracks_true": case.choices([0, 1], k=count),
    }  # fmt: skip


def ensemble_of(trees, x):
    model = of_node("y = ai.onnx.ml.TreeEnsemble(x)", {"x": x})
    model.opset_import[2].version = 5
    own = {name: onnx.numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x for name, x in trees.items()}
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in own.items())
    return model


def walked(trees, row):
    sets = np.split(members := trees.get("membership_values", np.empty(0)), np.flatnonzero(np.isnan(members)) + 1)
    sets, votes = dict(zip(np.flatnonzero(trees["nodes_modes"] == 6), sets, strict=False)), [[], [], []]
    for at in trees["tree_roots"]:
        is_leaf = False
        while not is_leaf:
            x, t = row[trees["nodes_featureids"][at]], trees["nodes_splits"][at]
            holds = [x <= t, x < t, x >= t, x > t, x == t, x != t, x in sets.get(at, ())][trees["nodes_modes"][at]]
            side = "true" if holds or (np.isnan(x) and trees["nodes_missing_value_tracks_true"][at]) else "false"
            is_leaf, at = trees[f"nodes_{side}leafs"][at], trees[f"nodes_{side}nodeids"][at]
        votes[trees["leaf_targetids"][at]].append(trees["leaf_weights"][at])
    return [[sum(x) / 3, sum(x), min(x), max(x)][trees["aggregate_function"]] if x else 0 for x in votes]


@pytest.mark.seeds(48)
def test_every_comparison_at_the_edges(case, schedule):
    dtype = case.choice(["float32", "float64"])
    trees, x = random_trees(case, dtype), np.array(case.choices(EDGES, k=3 * 99), dtype).reshape(99, 3)
    (found,) = clinfer.InferenceSession(ensemble_of(trees, x)).run(None, {"x": x})
    assert_close(found, np.array([walked(trees, row) for row in x], dtype))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_trueleafs": [0] * 12, "nodes_truenodeids": [0] * 12}, "cycle"),
        ({"nodes_truenodeids": [12] * 12}, "not there"),
        ({"nodes_featureids": [3] * 12}, "feature 3"),
        ({"leaf_targetids": [3] * 12}, "target"),
    ],
)
def test_trees_that_would_hang_or_stray_are_refused(case, change, message):
    x = case.array([2, 3])
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(ensemble_of(random_trees(case, "float32") | change, x)).run(None, {"x": x})


LINEAR = "coefficients=[0.1, -0.2, 0.05, 0.1, 0.0, -0.1]"
ONE = "coefficients=[0.1, -0.2, 0.05], intercepts=[0.1]"
DUEL = "classlabels_ints=[4, 2], coefficients=[0.5, -0.3], rho=[0.1], support_vectors=[1.0, 0.0, 1.0, 0.0, 1.0, 1.0]"


@pytest.mark.parametrize(
    "node",
    [
        *(f'y = Normalizer<norm="{norm}">' for norm in ("MAX", "L1", "L2")),
        "y = Imputer<imputed_value_floats=[9.0], replaced_value_float=2.0>",
        "y = FeatureVectorizer<inputdimensions=[5]>",
        "y = FeatureVectorizer<inputdimensions=[2]>",
        "y = OneHotEncoder<cats_int64s=[2, -1, 7]>",
        "y = LabelEncoder<keys_floats=[2.0, -1.0, 0.0, 0.5, 3.0], values_int64s=[1, 2, 3, 4, 5], default_int64=8>",
        'y = LabelEncoder<keys_floats=[2.0, 0.0], values_strings=["a", "b"]>',
        *(
            f'y = LinearRegressor<{LINEAR}, targets=2, intercepts=[0.5, 0.4], post_transform="{name}">'
            for name in ("SOFTMAX_ZERO", "LOGISTIC")
        ),
        f'y = LinearRegressor<{ONE}, post_transform="LOGISTIC">',
        *(
            f'l, y = LinearClassifier<{ONE}, classlabels_ints=[4, 2], post_transform="{x}">'
            for x in ("NONE", "LOGISTIC")
        ),
        *(
            f'l, y = SVMClassifier<{DUEL}, vectors_per_class=[1, 1], post_transform="{x}">'
            for x in ("NONE", "LOGISTIC")
        ),
        f"l, y = SVMClassifier<{LINEAR}, classlabels_ints=[4, 2], rho=[0.1]>",
        "y = SVMRegressor<coefficients=[0.1, -0.2, 0.05], rho=[0.1], one_class=1>",
    ],
)
def test_one_operator(node):
    feeds = {"x": np.float32([[2, -1, 0.5], [0, 0, 0], [-3, -1, -2]])}
    node = node.replace("> ", ">").replace("SVMClassifier<", "SVMClassifier<kernel_params=[0.0, 0.0, 0.0], ")
    node = node.replace("SVMRegressor<", "SVMRegressor<n_supports=0, kernel_params=[0.0, 0.0, 0.0], ")
    check(of_node(node.replace("= ", "= ai.onnx.ml.", 1) + "(x)", feeds), feeds)


@pytest.mark.parametrize(
    ("signature", "node", "given"),
    [
        (
            "map(string, float) x) => (float[1, 3]",
            'DictVectorizer<string_vocabulary=["a", "b", "c"]>',
            {"c": 2.0, "z": 1.0},
        ),
        ("map(int64, float) x) => (float[1, 2]", "DictVectorizer<int64_vocabulary=[4, 1]>", {1: 2.5}),
        ("map(int64, float) x) => (string[1, 2]", 'CastMap<cast_to="TO_STRING">', {7: 2.5, 1: 1.0}),
        (
            "map(int64, float) x) => (int64[1, 4]",
            'CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=4>',
            {2: 7.0},
        ),
        ("int64[2] x) => (string[2]", 'CategoryMapper<cats_strings=["a"], cats_int64s=[5]>', np.array([5, 6])),
        (
            "string[2] x) => (int64[2]",
            'CategoryMapper<cats_strings=["a"], cats_int64s=[5]>',
            np.array(["b", "a"], object),
        ),
    ],
)
def test_maps(signature, node, given):
    session, peer = check(parse(f"({signature} y)", f"y = ai.onnx.ml.{node}(x)"), {"x": given})
    assert session.get_inputs()[0].type == peer.get_inputs()[0].type
    with pytest.raises(clinfer.Error, match="'x'"):
        session.run(None, {"x": 3.5})
