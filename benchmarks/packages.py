"""Packages that only a few jobs or tests need. Each is kept with its dependencies in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.zoo import DOWNLOADS

_TORCH = "torch==2.13.0"
OPTIMUM = "optimum-onnx==0.1.0", _TORCH, "sentence-transformers==5.7.0", "onnx-asr==0.12.0", "onnxruntime==1.32.0"
BUILDER = "onnxruntime-genai==0.18.0", _TORCH, "onnx-ir", "transformers==5.27.1"


def installed(requirement: str, *others: str) -> Path:
    folder = DOWNLOADS / "packages" / requirement.replace("==", "-")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as temporary:
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", Path(temporary, "draft")]
            subprocess.run([*pip, requirement, *others], check=True)
            if not folder.exists():  # another process may have been quicker
                Path(temporary, "draft").rename(folder)
    return folder


def environment(*requirements: str) -> dict[str, str]:
    """For a Python that has these too."""
    search = filter(None, [str(installed(*requirements)), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(search)}
