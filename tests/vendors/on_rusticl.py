"""Runs a command whose only OpenCL device is Rusticl's imitation of a GPU, llvmpipe."""

import subprocess
import sys

from benchmarks.checkpoints import smollm2
from benchmarks.zoo import MODELS
from tests.vendors import roots

smollm2("F16"), MODELS["minilm"].path()  # since it has no network
variables = ["RUSTICL_ENABLE=llvmpipe", "RUSTICL_FEATURES=fp64", "CLINFER_DEVICE=rusticl"]
variables += ["HF_HUB_OFFLINE=1", "SSL_CERT_FILE=", "SSL_CERT_DIR="]  # the root has no certificates either
sys.exit(subprocess.run(roots.inside("mesa", *variables, *sys.argv[1:])).returncode)
