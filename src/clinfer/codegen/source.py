"""Putting a kernel's source together: its arguments, helpers and hooks, then its template."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from clinfer.codegen.scalars import c_type
from clinfer.codegen.signature import Signature
from clinfer.ir.expr import Expr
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
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("clinfer", "."),
        bytecode_cache=_CompiledTemplates(),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        **_SYNTAX,
    )


def render(signature: Signature, template: str, group_size: int, hooks: Sequence[str], **settings: object) -> str:
    """Settings in capitals become macros, and the others are the template's variables."""
    macros = {
        name: f"({signature.index(setting)})" if isinstance(setting, Expr) else setting
        for name, setting in settings.items()
        if name[0].isupper()
    }
    prelude = (
        _templates()
        .get_template("codegen/prelude.cl")
        .render(signature=signature, index=c_type(signature.index_type), group_size=group_size, macros=macros)
    )
    helpers = _templates().get_template("codegen/helpers.cl").module if signature.helpers else None
    called = [getattr(helpers, macro)(element, lanes) for macro, element, lanes in signature.helpers]
    return "\n".join([prelude, *called, *hooks, _templates().get_template(template).render(settings)])


@cache
def render_alone(template: str, **settings: object) -> str:
    """A template that is a whole program."""
    return _templates().get_template(template).render(settings)
