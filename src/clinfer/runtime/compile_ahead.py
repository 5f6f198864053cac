"""Other processes that fill the program cache, for drivers that compile only one program at a time in each."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

_LEAST_PROGRAMS_EACH = 6  # a process takes as long to start as a few programs take to compile
_MOST_PROCESSES = 7  # each holds a compiler of a few hundred megabytes


@contextmanager
def helping(identity: str, sources: Sequence[str]) -> Iterator[None]:
    """Meanwhile, they work from the last source to the first. Whatever they have not finished is left to the caller."""
    count = min((os.cpu_count() or 1) - 1, len(sources) // _LEAST_PROGRAMS_EACH - 1, _MOST_PROCESSES)
    with ExitStack() as stack:
        for number in range(0 if getattr(sys, "frozen", False) else count):
            with suppress(OSError), tempfile.TemporaryFile() as job:
                job.write(json.dumps([identity, sources[::-1][number::count]]).encode())
                job.seek(0)
                command = [sys.executable, "-P", "-m", "clinfer.runtime.compile_worker"]
                helper = subprocess.Popen(command, stdin=job, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield
