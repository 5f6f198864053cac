"""The process in which a model's chat template runs."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from clinfer.llm.chat import rendering
from clinfer.runtime.compile_ahead import can_start_python, end


class Renderer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self.close: Callable[[], object] = lambda: None

    def render(self, source: str, variables: dict[str, Any]) -> tuple[str, str]:
        """See `rendering.answer`."""
        request = json.dumps([source, variables], default=str)
        if not can_start_python():
            return rendering.answer(request)
        with self._lock:
            process, reply = self._running(), b""
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(f"{request}\n".encode())
                    process.stdin.flush()
                reply = process.stdout.readline()
            finally:
                if not reply:  # or else the answer to an interrupted request would be taken for the next one's
                    self.close()
        outcome, text = json.loads(reply) if reply else ("failed", f"it took more than {rendering.MOST_SECONDS} s")
        return outcome, text

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            pipe, environment = subprocess.PIPE, os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", rendering.__file__]
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            )
            self.close = weakref.finalize(self, end, self._process)
        return self._process
