"""Other processes that fill the program cache.

A CPU's compiler keeps a few hundred megabytes in the process that used it, and PoCL's takes one program at a time.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from clinfer.runtime import cores
from clinfer.runtime.target import Code

_LEAST_KERNELS = 12  # a process takes as long to start as a few kernels take to compile
_MOST_PROCESSES = 8


def can_start_python() -> bool:
    """A frozen or embedding program cannot."""
    return Path(sys.executable or "").name.lower().startswith("python")


def end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # closing its input fails if some is still buffered
        process.kill()


def processes_for(codes: Sequence[Code]) -> int:
    kernels = sum(max(1, x.source.count("FIND_OPERANDS();")) for x in codes)  # a chain's source holds several
    return min(cores.count(), len(codes), kernels // 3, _MOST_PROCESSES) if kernels >= _LEAST_KERNELS else 0


@contextmanager
def compilers(identity: str, count: int) -> Iterator[Callable[[Code], None]]:
    """Gives a function, for any thread, that returns once a program is cached or has been given up."""
    command = [sys.executable, "-P", "-m", "clinfer.runtime.compile_worker"]
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def cache_program(code: Code) -> None:
        helper = idle.get()
        assert helper.stdin and helper.stdout
        with suppress(OSError, ValueError):  # it has ended, or its pipes are closed
            helper.stdin.write(f"{json.dumps([identity, *code])}\n".encode())
            helper.stdin.flush()
            helper.stdout.readline()
        idle.put(helper)

    with ExitStack() as stack:
        with suppress(OSError):
            for _ in range(count if can_start_python() else 0):
                pipe = subprocess.PIPE
                helper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
                stack.callback(end, helper)
                idle.put(helper)
        yield (lambda _: None) if idle.empty() else cache_program
