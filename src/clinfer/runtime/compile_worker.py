"""The process that `compile_ahead` starts. It reads lines of a device's identity and some code, and answers each."""

import json
import sys
from functools import cache

from clinfer.runtime.devices import candidates
from clinfer.runtime.programs import Builder, identity_of
from clinfer.runtime.target import Code


@cache
def _builder(identity: str) -> Builder:
    return Builder(next(each for each in candidates() if identity_of(each._device) == identity).queue.context)


if __name__ == "__main__":
    for identity, *code in map(json.loads, sys.stdin):
        if not _builder(identity).cache(Code(*code)):
            break  # the disk is full, so the other process would only compile it again
        print(flush=True)
