"""Putting a kernel's source together: its arguments, capabilities, helpers and hooks, then its template."""

from collections.abc import Sequence

from clinfer.codegen import capabilities
from clinfer.codegen.scalars import c_type
from clinfer.codegen.signature import Signature
from clinfer.codegen.templates import macro, template
from clinfer.ir.expr import Expr
from clinfer.runtime.target import Code


def render(signature: Signature, path: str, group_size: int, hooks: Sequence[str], **settings: object) -> Code:
    """Settings in capitals become macros, and the others are the template's variables."""
    macros = {
        name: f"({signature.index(setting)})" if isinstance(setting, Expr) else setting
        for name, setting in settings.items()
        if name[0].isupper()
    }
    index = c_type(signature.index_type)
    prelude = template("codegen/prelude.cl").render(
        signature=signature, index=index, group_size=group_size, macros=macros
    )
    headers = [each.header(lanes) for each, lanes in signature.capabilities]
    helpers = [macro(f"codegen/helpers.cl:{name}")(element, lanes) for name, element, lanes in signature.helpers]
    text = "\n".join([prelude, *headers, *helpers, *hooks, template(path).render(settings)])
    return capabilities.code_for(text, [each for each, _ in signature.capabilities])
