"""Which of a repository's GGUF files a tag such as Q4_K_M means."""

import re
from collections.abc import Sequence

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.gguf.file import part_names

_NO_MODEL = re.compile(r"mmproj|imatrix|(^|/)(mtp|eagle3|dflash|dspark)-")


def pick(name: str, files: Sequence[str], tag: str) -> str:
    """As in llama.cpp, the first that has the tag before a dot or a dash, in either case."""
    models = [x for x in files if x.endswith(".gguf") and not _NO_MODEL.search(x) and part_names(x)[0] == x]
    if not models:
        raise ModelError(f"'{name}' has {'no' if tag else 'neither a config.json nor'} GGUF files")
    # A tag that stands alone goes first, so that F16 does not pick BF16.
    for before in ("(?<![a-z0-9])", "") if tag else ():
        if found := [each for each in models if re.search(f"{before}{re.escape(tag)}[.-]", each, re.IGNORECASE)]:
            return found[0]
    problem = f"has no file for {tag!r:.40}" if tag else "holds GGUF files"
    raise ModelError(
        f"'{name}' {problem}; name one, as hf:owner/repo:Q4_K_M or hf:owner/repo/FILE: {', '.join(models)}"
    )
