"""Exported language models, against the NumPy reference of their families."""

import numpy as np
import pytest

from benchmarks.definition import by_definition
from clinfer.errors import InputError
from clinfer.export.openvino import files, language
from clinfer.frontends.checkpoints import gguf
from examples import openvino_generate as example
from tests.cases import assert_close
from tests.export.running import compiled
from tests.llm.files import ARCHITECTURES, write_model

FORMATS = ("Q8_0", "F16", "Q4_0", "Q5_1")
IDS = np.random.default_rng(0).integers(0, 280, 24).tolist()


def small_model(folder, architecture="llama"):
    return gguf.read(write_model(folder / "model.gguf", architecture, FORMATS))


@pytest.mark.parametrize("is_static", [False, True], ids=["state", "static"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.sampled
def test_a_saved_model_goes_on_from_its_cache(tmp_path, architecture, is_static):
    checkpoint, path = small_model(tmp_path, architecture), tmp_path / "model.xml"
    if is_static:
        counts = {path: 1, path.with_suffix(".prefill.xml"): 5}
        models = {each: language.with_fixed_shapes(checkpoint, count, len(IDS)) for each, count in counts.items()}
        assert not any(model.is_dynamic() for model in models.values())
    else:
        models = {path: language.with_state(checkpoint)}
    files.save(models, path.with_suffix(".bin"))
    model, wanted, done = example.load(path), by_definition(checkpoint, IDS), 0
    for count in (1, 12, 1, 1, 5, 1, 3):
        assert_close(model.next_logits(IDS[done : done + count]), wanted[done + count - 1])
        done += count


def test_state_gives_every_positions_logits_and_can_be_reset(tmp_path):
    checkpoint = small_model(tmp_path, "gemma3")
    request = compiled(language.with_state(checkpoint)).create_infer_request()
    for ids in (IDS, IDS[7:]):
        assert_close(request.infer({"input_ids": np.array(ids)})["logits"], by_definition(checkpoint, ids))
        request.reset_state()


def test_the_cpu_device_appends_to_the_cache_in_place(tmp_path):
    nodes = compiled(language.with_state(small_model(tmp_path))).get_runtime_model().get_ops()
    attentions = [node for node in nodes if node.get_rt_info()["layerType"] == "ScaledDotProductAttention"]
    assert [node.get_output_size() for node in attentions] == [3, 3]  # the result, the keys and the values


def test_a_fixed_call_must_fit_the_context(tmp_path):
    with pytest.raises(InputError, match="from 1 to 24 tokens"):
        language.with_fixed_shapes(small_model(tmp_path), 25, 24)
