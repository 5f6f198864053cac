import json
import runpy
import signal
import subprocess
import sys
import threading

import pyopencl as cl
import pytest

from clinfer.runtime import compile_ahead, devices, disk, programs
from clinfer.runtime.target import Code

CODE = Code("kernel void one(global int *x) { *x = 1; }")


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Builds CODE with an empty cache in `tmp_path`, and tells whether it had to be compiled."""
    builder, calls = programs.Builder(devices.choose(None).queue.context), []
    compile_source = builder._compile
    monkeypatch.setenv("CLINFER_CACHE", str(tmp_path))
    monkeypatch.setattr(builder, "_compile", lambda source: calls.append(source) or compile_source(source))

    def build(driver="", least_helpers=0):
        calls.clear()
        builder._identity += driver
        assert cl.Kernel(builder.build_all([CODE], least_helpers)[CODE], "one").num_args == 1
        return bool(calls)

    return build


def test_a_program_is_compiled_once_for_each_driver(compiled):
    assert [compiled(), compiled(), compiled(driver="newer"), compiled()] == [True, False, True, False]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_entry_is_rebuilt(compiled, kept):
    compiled()
    (entry,) = disk.cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[: int(kept * entry.stat().st_size)])
    assert [compiled(), compiled()] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(compiled):
    disk.cache_folder().write_text("a file where the folder should be")
    assert [compiled(), compiled()] == [True, True]


def test_another_process_can_fill_the_cache(compiled):
    job = json.dumps([programs.identity_of(devices.choose(None)._device), *CODE])
    subprocess.run([sys.executable, "-m", "clinfer.runtime.compile_worker"], input=job, text=True, check=True)
    assert not compiled()


def test_a_helper_starts_no_helpers_of_its_own(compiled, monkeypatch):
    job = json.dumps([programs.identity_of(devices.choose(None)._device), *CODE])
    monkeypatch.setattr(sys, "stdin", [job])
    monkeypatch.delattr(compile_ahead, "compilers")
    runpy.run_module("clinfer.runtime.compile_worker", run_name="__main__")
    assert len(list(disk.cache_folder().iterdir())) == 1


def test_a_signal_does_not_cut_a_long_source_short(tmp_path, monkeypatch):
    builder, code = programs.Builder(devices.choose(None).queue.context), Code(CODE.source + " " * 2**20)
    monkeypatch.setenv("CLINFER_CACHE", str(tmp_path))
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    with compile_ahead.compilers(builder._identity, 1) as cache_program:
        (writer := threading.Thread(target=cache_program, args=[code])).start()
        writer.join(0.05)  # the pipe is full by now, since the helper is still starting
        signal.pthread_kill(writer.ident, signal.SIGUSR1)
        writer.join(60)
    signal.signal(signal.SIGUSR1, before)
    assert builder._load(code) is not None


def test_a_cpu_compiles_in_a_helper_if_asked(compiled):
    assert compiled(least_helpers=1) == (devices.choose(None).kind != "cpu")
