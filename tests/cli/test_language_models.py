import io
import itertools
import sys

import pytest

import clinfer
from clinfer.cli import chat, terminal, typed_messages
from clinfer.cli.terminal import after_progress_bars, write_prose
from clinfer.llm.step import Step
from tests.llm.files import write_model
from tests.llm.folders import write_folder


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf"))


@pytest.fixture
def talk(command, monkeypatch):
    """Types into a chat. Gives the messages that the model last got for each question, and the remarks."""

    def run(typed, options, *, is_terminal=True):
        asked, remarks, real = {}, [], clinfer.LanguageModel.chat

        def spy(model, messages, **settings):
            asked[messages[-1]["content"]] = [each["content"] for each in messages]
            return real(model, messages, **settings)

        monkeypatch.setattr(clinfer.LanguageModel, "chat", spy)
        for module in chat, terminal, typed_messages:
            monkeypatch.setattr(module, "note", remarks.append)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), "utf-8"))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: is_terminal)
        command(f"chat folder -t 0 {options}")
        return asked, "\n".join(remarks)

    return run


def test_generate(command, monkeypatch):
    with clinfer.LanguageModel("m.gguf", context=64) as model:
        text = "".join(model.generate("abc\n", 5))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("abc\r\n".encode("utf-8-sig"))))
    assert command("generate m.gguf - -n 5 -c 64 --json") == {
        "text": text,
        "ending": "max_tokens",
        "prompt_tokens": 6,
        "tokens": 5,
    }
    assert command("generate folder hello -n 5 -c 64").endswith("\n")
    with pytest.raises(SystemExit, match="beyond the context of 64; --context"):
        command(f"generate m.gguf {'a' * 70} -c 64")


def test_a_terminal_gets_nothing_before_the_last_progress_bar(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    reply = iter("abcd")
    shown = after_progress_bars(reply)
    assert (next(shown), next(reply), list(shown)) == ("a", "c", ["b", "d"])


def test_replies_cannot_act_on_the_terminal(capsys):
    write_prose("\x1b[2J\x9b\x07\b\u202e a\r\n\t👩\u200d🔬\xa0é")
    assert capsys.readouterr().out == "\\x1b[2J\\x9b\\x07\\x08\\u202e a\n\t👩\u200d🔬\xa0é"


def test_chat_remembers_until_cleared(talk):
    asked, _ = talk("a\n\nb\n/clear\nc\n/exit\nd\n", "-n 4 -c 256 -s rules")
    assert [asked["b"][each] for each in (0, 1, 3)] == ["rules", "a", "b"]
    assert asked["c"] == ["rules", "c"]
    assert "d" not in asked


def test_ctrl_c_ends_a_reply_and_not_the_chat(talk, monkeypatch):
    whole = talk("a\nb\n", "-n 12 -c 256")[0]["b"][1]
    steps, real = itertools.count(), Step.run

    def interrupted(*arguments):
        result = real(*arguments)
        if next(steps) == 6:  # the cache is written, but the engine has not noted it yet
            raise KeyboardInterrupt  # not the signal, which a background job ignores
        return result

    monkeypatch.setattr(Step, "run", interrupted)
    asked, _ = talk("a\nb\n/clear\na\nc\n", "-n 12 -c 256")
    assert 0 < len(asked["b"][1]) < len(whole) and whole.startswith(asked["b"][1][:-1])
    assert asked["c"][1] == whole


def test_a_full_context_forgets_old_turns(talk):
    asked, remarks = talk(f"a\nb\nc\n{'x' * 99}\nd\n", "-n 4 -c 64 -s hello")
    assert asked["d"][0] == "hello" and "a" not in asked["d"]
    assert "forgets" in remarks and "That message was left out" in remarks
    with pytest.raises(SystemExit, match="beyond the context"):
        talk("x" * 99, "-c 64", is_terminal=False)


def test_nothing_that_fits_is_forgotten(talk):
    asked, remarks = talk(f"{'x' * 170}\nb\n", "-n 4 -c 256")
    assert asked["b"][0] == "x" * 170 and "forgets" not in remarks


def test_a_reply_that_fills_the_context_goes_on_without_the_oldest_turns(talk):
    _, remarks = talk(f"{'x' * 110}\nb\n", "-n 40 -c 200")
    assert "forgets the 2 oldest" in remarks and remarks.count("cut at 40 tokens") == 2


def test_one_question(talk):
    assert talk("\ufeffone\r\ntwo\r\n", "-n 2 why", is_terminal=False)[0].keys() == {"?", "one\ntwo\n\nwhy"}
    assert talk("unread", "-n 2 why")[0].keys() == {"?", "why"}


def test_several_lines_and_help(talk):
    asked, remarks = talk('"""a\n\n  b\n"""\n/help\n"""c"""\n', "-n 2")
    assert asked.keys() == {"?", "a\n\n  b", "c"} and "several lines" in remarks


def test_a_cut_reply_is_noted(command, monkeypatch):
    monkeypatch.setattr(terminal, "note", (remarks := []).append)
    command("generate m.gguf a -n 3")
    assert remarks == ["The reply was cut at 3 tokens; --max-tokens allows more."]


def test_inspect(command):
    assert command("inspect m.gguf --json")["layers"] == 2
    for _ in "cold", "warm":
        assert "KERNEL project" in command("inspect folder --stage kernels")
    assert "attention(" in command("inspect m.gguf --stage import --tokens 5")


def test_bench(command):
    report = command("bench m.gguf --prefill 60 --decode 4 -n 1 --json")
    assert report["prefill_tokens_per_s"] > 0 and report["decode_tokens_per_s"] > 0
    assert "tokens/s" in command("bench folder --prefill 60 --decode 4 -n 1")
    with pytest.raises(SystemExit, match="context is 1024"):
        command("bench m.gguf --prefill 2000")
