"""Running programs whose packages only a few tests need."""

import subprocess
import sys

from benchmarks.packages import environment


def python_with(folder, *requirements):
    """A python that has these packages too, and runs in a folder."""
    variables = environment(*requirements)

    def python(*arguments):
        ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=variables, cwd=folder)
        assert ended.returncode == 0, ended.stderr
        return ended

    return python
