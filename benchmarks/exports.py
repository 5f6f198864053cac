"""Published models as the usual exporters write them to ONNX."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import packages
from benchmarks.zoo import DOWNLOADS

BY_OPTIMUM = {"t5": "google-t5/t5-small", "gpt2": "distilbert/distilgpt2", "whisper": "openai/whisper-tiny"}


def by_optimum(name: str) -> Path:
    command = "optimum.commands.optimum_cli", "export", "onnx", "-m", BY_OPTIMUM[name]
    return _exported(name, packages.OPTIMUM, *command)


def smollm2_in_4_bits() -> Path:
    """With GroupQueryAttention, by onnxruntime-genai's builder."""
    options = "-m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu --extra_options hf_token=false -o"
    return _exported("smollm2", packages.BUILDER, "onnxruntime_genai.models.builder", *options.split())


def _exported(name: str, requirements: tuple[str, ...], *command: str) -> Path:
    """The command ends with the folder to write."""
    folder = DOWNLOADS / "exported" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as temporary:
            variables = packages.environment(*requirements)
            # Without this Python's own packages, whose torchvision may be for another torch.
            subprocess.run([sys.executable, "-S", "-m", *command, "draft"], env=variables, cwd=temporary, check=True)
            if not folder.exists():
                Path(temporary, "draft").rename(folder)
    return folder
