"""Runs a command whose only OpenCL device is Rusticl's imitation of a GPU, llvmpipe."""

import subprocess
import sys

from tests.vendors import roots

variables = "RUSTICL_ENABLE=llvmpipe", "CLINFER_DEVICE=rusticl", f"MESA_SHADER_CACHE_DIR={roots.FOLDER}"
sys.exit(subprocess.run(roots.inside("mesa", *variables, *sys.argv[1:])).returncode)
