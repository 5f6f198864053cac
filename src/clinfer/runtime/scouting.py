"""Checking a choice of device in another process, so that this one can still fork. The answer is remembered."""

import json
import os
import subprocess
import sys
from contextlib import suppress

from clinfer.errors import DeviceError
from clinfer.runtime import compile_ahead, disk, drivers
from clinfer.runtime.devices import choose

_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "RUSTICL_", "CUDA_VISIBLE", "ROCR_VISIBLE", "GPU_DEVICE", "ZE_AFFINITY")


def scout(wish: str) -> str | None:
    """The device that `choose` would give, in words, or its error. None if this process may as well see for itself."""
    if not drivers.are_untouched() or not compile_ahead.can_start_python():
        return None
    settings = sorted(each for each in os.environ.items() if each[0].startswith(_VARIABLES))
    key = ascii(("choice", wish, os.uname().nodename, sys.prefix, settings)).encode()
    if found := disk.load(key):
        return found.decode()
    with suppress(OSError, ValueError, IndexError):
        command = [sys.executable, "-P", "-m", __name__]
        said = subprocess.run(command, input=json.dumps(wish), capture_output=True, text=True).stdout
        description, failure = json.loads(said.splitlines()[-1])  # a driver may print too
        if failure:
            raise DeviceError(failure)
        disk.save(key, description.encode())
        return str(description)
    return None


if __name__ == "__main__":
    try:
        answer = choose(json.load(sys.stdin)).description, None
    except DeviceError as error:
        print("\n" + json.dumps([None, str(error)]))
    else:
        print("\n" + json.dumps(answer))
