import pytest

from benchmarks import soak
from tests.llm.files import write_model
from tests.llm.vocabularies import CHATML


@pytest.mark.parametrize("count", [96, pytest.param(2000, marks=pytest.mark.slow)])
def test_no_request_is_lost_or_mixed_up(tmp_path, count):
    with soak.start(
        write_model(tmp_path / "model.gguf", settings={"tokenizer.chat_template": CHATML}), 2**20
    ) as server:
        asked = list(soak.questions(server))
        assert len({each.answer for each in asked}) > 8
        outcomes = soak.load(server, asked, range(count))
        assert (outcomes.keys(), outcomes.total()) == ({"right", "left", "refused"}, count)
