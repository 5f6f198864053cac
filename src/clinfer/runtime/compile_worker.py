"""The process that `compile_ahead` starts. It reads a device's identity and some sources, and caches their programs."""

import json
import sys

from clinfer.runtime.devices import candidates
from clinfer.runtime.programs import Builder, identity_of

if __name__ == "__main__":
    identity, sources = json.load(sys.stdin)
    device = next(each for each in candidates() if identity_of(each._device) == identity)
    builder = Builder(device.queue.context)
    for source in sources:
        builder.build_all([source])
