"""The stand-in, held to what the real onnxruntime does in the same situation."""

import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import clinfer
from clinfer.compat import api, exceptions, session
from tests.models import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEEDS = {"x": X, "k": np.array(2)}


@pytest.fixture
def path(tmp_path):
    signature = "(float[N, 3] x, int64 k) => (float[N, 3] y, int64 z)"
    model = parse(signature, "y = MatMul(x, w) z = Neg(k)", w=2 * np.eye(3, dtype=np.float32))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.producer_name, model.doc_string, model.domain = "maker", "doubles", "org.example"
    onnx.helper.set_model_props(model, {"character": "a\né"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def same(observe):
    found = observe(api)
    assert found == observe(onnxruntime)
    return found


def described(ports):
    return [(each.name, each.type, each.shape, str(each)) for each in ports]


def attributes(instance):
    members = {name: getattr(instance, name) for name in dir(instance) if not name.startswith("_")}
    return {name: getattr(each, "name", each) for name, each in members.items() if not callable(each)}


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()], ids=["str", "Path", "bytes"])
def test_a_session_describes_itself(path, form):
    def observe(runtime):
        options = runtime.SessionOptions()
        providers = [(session.PROVIDER, {"arena_extend_strategy": "kSameAsRequested"})]
        opened = runtime.InferenceSession(form(path), sess_options=options, providers=providers)
        opened.disable_fallback()
        opened.set_providers([session.PROVIDER])
        return (
            described(opened.get_inputs() + opened.get_outputs()),
            attributes(opened.get_modelmeta()),
            (opened.get_providers(), opened._providers, opened.get_provider_options(), opened._provider_options),
            (
                opened._model_path,
                opened.end_profiling(),
                attributes(opened.get_session_options()),
                runtime.get_device(),
            ),
        )

    same(observe)


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, FEEDS),
        ([], FEEDS),
        (["z", "y"], FEEDS),
        (["y"], FEEDS | {"x": [[1, 2, 3]]}),
        (None, FEEDS | {"x": X[:0]}),
    ],
)
def test_results(path, names, feeds):
    def observe(runtime):
        results = runtime.InferenceSession(path, providers=None).run(names, feeds, runtime.RunOptions())
        return [(each.dtype, each.shape, each.tolist()) for each in results]

    same(observe)


def test_external_data_beside_a_link(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").rename(tmp_path / "blob")
    (tmp_path / "snapshot/model.onnx").symlink_to(path)
    (tmp_path / "snapshot/weights").symlink_to(tmp_path / "blob")
    assert np.array_equal(api.InferenceSession(tmp_path / "snapshot/model.onnx").run(["y"], FEEDS)[0], 2 * X)


def test_a_negative_dimension_reads_as_none_and_shapes_are_copies():
    model = parse("(float[1, 3] x) => (float[N, 3] y)", "y = Relu(x)")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1

    def observe(runtime):
        (port,) = runtime.InferenceSession(model.SerializeToString()).get_inputs()
        port.shape[1] = "changed"
        return port.shape

    assert same(observe) == [None, 3]


@pytest.mark.parametrize(("kind", "key"), [("name", "N"), ("denotation", "data_batch")])
def test_a_free_dimension_can_be_fixed(path, kind, key):
    def observe(runtime):
        options = runtime.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{kind}")(key, 2)
        return runtime.InferenceSession(path, options).get_inputs()[0].shape

    assert same(observe) == [2, 3]


@pytest.mark.parametrize(("kind", "prefix"), [("SessionOptions", "session"), ("RunOptions", "run")])
def test_options(kind, prefix):
    def observe(runtime):
        options = getattr(runtime, kind)()
        getattr(options, f"add_{prefix}_config_entry")("key", "value")
        with pytest.raises(RuntimeError, match="other"):
            getattr(options, f"get_{prefix}_config_entry")("other")
        return attributes(options), getattr(options, f"get_{prefix}_config_entry")("key")

    same(observe)


@pytest.mark.parametrize("kind", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations(kind):
    same(lambda runtime: {name: int(each) for name, each in getattr(runtime, kind).__members__.items()})


def test_no_name_is_made_up():
    assert all(hasattr(onnxruntime, name) for name in api.__all__)
    assert all(hasattr(onnxruntime_pybind11_state, name) for name in exceptions.__all__)


def terminated(runtime):
    options = runtime.RunOptions()
    options.terminate = True
    return options


MISTAKES = {
    "dtype": lambda runtime, path: runtime.InferenceSession(path).run(None, FEEDS | {"x": X.astype(np.float64)}),
    "rank": lambda runtime, path: runtime.InferenceSession(path).run(None, FEEDS | {"x": X[0]}),
    "dimension": lambda runtime, path: runtime.InferenceSession(path).run(None, FEEDS | {"x": X.T}),
    "input name": lambda runtime, path: runtime.InferenceSession(path).run(None, FEEDS | {"other": X}),
    "output name": lambda runtime, path: runtime.InferenceSession(path).run(["other"], FEEDS),
    "one name": lambda runtime, path: runtime.InferenceSession(path).run("y", FEEDS),
    "missing input": lambda runtime, path: runtime.InferenceSession(path).run(None, {"x": X, "other": X}),
    "terminated": lambda runtime, path: runtime.InferenceSession(path).run(None, FEEDS, terminated(runtime)),
    "missing file": lambda runtime, path: runtime.InferenceSession(path.with_name("absent.onnx")),
    "folder": lambda runtime, path: runtime.InferenceSession(path.parent),
    "other bytes": lambda runtime, _: runtime.InferenceSession(b"not a model"),
    "no model": lambda runtime, _: runtime.InferenceSession(3),
    "operator": lambda runtime, _: runtime.InferenceSession(
        parse("(float x) => (float y)", "y = Frobnicate(x)").SerializeToString()
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_what_onnxruntime_raises(path, mistake):
    with pytest.raises(Exception) as wanted:
        MISTAKES[mistake](onnxruntime, path)
    with pytest.raises(clinfer.Error) as found:
        MISTAKES[mistake](api, path)
    assert isinstance(found.value, getattr(exceptions, wanted.typename, wanted.type))
    assert type(pickle.loads(pickle.dumps(found.value))) is found.type


def test_an_unavailable_provider_only_warns(path):
    def observe(runtime):
        with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
            return runtime.InferenceSession(path, providers=["CUDAExecutionProvider"]).get_providers()

    assert same(observe) == api.get_available_providers()


def test_the_device_is_logged_once(path, caplog):
    session._announce.cache_clear()
    with caplog.at_level(logging.WARNING, "clinfer"):
        api.InferenceSession(path)
        api.InferenceSession(path)
    (message,) = caplog.messages
    assert clinfer.InferenceSession(path).device.name in message


def test_threads_share_a_session_of_a_subclass(path):
    class Doubler(api.InferenceSession):
        def __init__(self):
            super().__init__(path)
            self.device = "its own"

        def __call__(self, rows):
            return self.run(["y"], FEEDS | {"x": np.full((rows, 3), rows, np.float32)})[0].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Doubler(), range(2, 18))) == [6 * rows**2 for rows in range(2, 18)]


@pytest.mark.parametrize("before", ["", "import onnxruntime.capi.onnxruntime_validation"], ids=["first", "late"])
def test_install(before):
    program = f"""
import importlib.util, sys
import clinfer
assert not {{"onnx", "onnxruntime", "clinfer.compat.api"}} & set(sys.modules)
{before}
clinfer.compat.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert issubclass(InvalidArgument, clinfer.Error)
assert onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument is InvalidArgument
assert importlib.util.find_spec("onnxruntime")
from onnxruntime.quantization import QuantType, matmul_bnb4_quantizer
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__ == "float32"
assert tuple(map(int, onnxruntime.__version__.split("."))) > (1, 17)
onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)
clinfer.compat.install()
assert sys.modules["onnxruntime"] is onnxruntime
print(onnxruntime.InferenceSession.__module__, clinfer.onnx_backend.supports_device("CPU"))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout == "clinfer.compat.session True\n", ended.stderr
    assert ("already imported" in ended.stderr) == bool(before)


def test_it_stands_in_where_the_real_package_is_absent(tmp_path):
    site = Path(onnxruntime.__file__).parents[1]
    for each in site.iterdir():
        if not each.name.startswith("onnxruntime"):
            (tmp_path / each.name).symlink_to(each)
    child = """
import importlib.metadata
version = importlib.metadata.version("onnxruntime")
import onnxruntime.transformers.io_binding_helper
print(version, onnxruntime.__version__)
"""
    program = f"import clinfer, subprocess, sys\nclinfer.compat.install(){child}"
    program += f"sys.stdout.flush(); subprocess.run([sys.executable, '-S', '-c', {child!r}])"
    search = {"PYTHONPATH": os.pathsep.join([str(Path(clinfer.__file__).parents[1]), str(tmp_path)])}
    ended = subprocess.run(
        [sys.executable, "-S", "-c", program], capture_output=True, text=True, env=os.environ | search
    )
    assert ended.stdout.split() == [api.__version__] * 4, ended.stderr


def test_weights_can_be_replaced_or_lie_elsewhere(path):
    onnx.save(onnx.load(path), split := path.with_name("split.onnx"), save_as_external_data=True, size_threshold=0)

    def observe(runtime):
        plain, replacing, elsewhere = (runtime.SessionOptions() for _ in range(3))
        replacing.add_initializer("w", weights := runtime.OrtValue.ortvalue_from_numpy(np.ones((3, 3), np.float32)))
        elsewhere.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        elsewhere.optimized_model_filepath = str(saved := path.with_name(f"{runtime.__name__}.onnx"))
        models = [(path, plain), (path, replacing), (split.read_bytes(), elsewhere), (saved, plain)]
        return weights.shape(), [runtime.InferenceSession(*each).run(["y"], FEEDS)[0].tolist() for each in models]

    same(observe)


def test_a_run_in_the_background_reports_back(path):
    opened, answers = api.InferenceSession(path), queue.SimpleQueue()
    for feeds in FEEDS, FEEDS | {"x": X.T}:
        opened.run_async(["y"], feeds, lambda *given: answers.put(given), "mine")
        results, data, error = answers.get(timeout=120)
        assert data == "mine" and (np.array_equal(*results, 2 * X) if feeds is FEEDS else "has shape" in error)


def test_terminate_stops_a_loop_that_is_under_way():
    body = "b (int64 i, bool go, float s) => (bool again, float t) { again = Identity(go) t = Neg(s) }"
    model = parse("(float x) => (float y)", f"y = Loop<body={body}>(many, , x)", many=2**62)
    options, opened = api.RunOptions(), api.InferenceSession(model.SerializeToString())
    threading.Timer(0.5, setattr, [options, "terminate", True]).start()
    with pytest.raises(exceptions.Fail, match="terminate"):
        opened.run(None, {"x": 1}, options)


def test_a_seed_repeats_random_numbers(monkeypatch):
    def drawn():
        model = parse("(float[9] x) => (float[9] y)", "y = RandomNormalLike(x)").SerializeToString()
        return api.InferenceSession(model).run(None, {"x": np.zeros(9, np.float32)})[0].tolist()

    monkeypatch.setattr(api.InferenceSession, "_seed", None)
    assert drawn() != drawn()
    api.set_seed(3)
    assert drawn() == drawn()


def test_clinfers_own_session_takes_the_same_calls(path):
    def observe(runtime):
        opened = runtime.InferenceSession(path_or_bytes=path, disabled_optimizers=["ConstantFolding"])
        return attributes(opened.get_modelmeta()), opened.get_providers()[-1], opened.get_overridable_initializers()

    assert observe(clinfer) == same(observe)
