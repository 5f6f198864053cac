"""Runs a command whose only OpenCL device is Rusticl's imitation of a GPU, llvmpipe."""

import subprocess
import sys

from benchmarks.checkpoints import smollm2
from benchmarks.zoo import MODELS
from tests.vendors import roots

smollm2("F16"), MODELS["minilm"].path()  # since it has no network
variables = ["RUSTICL_ENABLE=llvmpipe", "CLINFER_DEVICE=rusticl", "HF_HUB_OFFLINE=1"]
sys.exit(subprocess.run(roots.inside("mesa", *variables, *sys.argv[1:])).returncode)
