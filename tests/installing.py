"""Packages that only a few tests need. Each is kept with its dependencies in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def python_with(config, folder, requirement, *others):
    """A python that has these packages too, and runs in a folder."""
    packages = config.cache.mkdir(f"installed-{requirement.replace('==', '-')}") / "packages"
    if not packages.exists():
        with TemporaryDirectory(dir=packages.parent) as temporary:
            draft = Path(temporary) / "packages"
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", draft]
            subprocess.run([*pip, requirement, *others], check=True)
            if not packages.exists():  # another test may have been quicker
                draft.rename(packages)
    search = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": search}
        ended = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, env=environment, cwd=folder
        )
        assert ended.returncode == 0, ended.stderr
        return ended

    return python
