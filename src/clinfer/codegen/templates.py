"""Loading the templates."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from clinfer.runtime import disk

_SYNTAX: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}


class _CompiledTemplates(jinja2.BytecodeCache):
    """Compiling the templates would be a tenth of a warm start. Jinja checks each entry against its template."""

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(disk.load(self._key(bucket)) or b"")

    def dump_bytecode(self, bucket: Bucket) -> None:
        disk.save(self._key(bucket), bucket.bytecode_to_string())

    @staticmethod
    def _key(bucket: Bucket) -> bytes:
        return f"{bucket.key} {jinja2.__version__} {_SYNTAX}".encode()


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("clinfer", "."),
        bytecode_cache=_CompiledTemplates(),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        **_SYNTAX,
    )


def template(path: str) -> jinja2.Template:
    return _environment().get_template(path)


def macro(name: str) -> Callable[..., str]:
    """By `path:name`."""
    path, own = name.split(":")
    found: Callable[..., str] = getattr(template(path).module, own)
    return found
