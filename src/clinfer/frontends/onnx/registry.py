"""An operator is an ordinary function: inputs are positional, and attributes are keywords.

An input annotated `Sizes`, `Ints`, `Known` or `Ratios` is one whose contents the operator needs while tracing. Where
an opset turned an attribute into such an input, one parameter serves for both.

Some keywords are not attributes:
- `outputs` is the number of outputs, `input_type` the first input's dtype, and `quantize_rnn` the session's option;
- `entropy` and `stream` make random numbers differ between runs and between nodes;
- `as_sizes` gives the contents of arithmetic on sizes, which may go through floats;
- with `host`, the operator runs between segments, on data rather than on values.
"""

import inspect
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

from clinfer.ir.dtypes import Array
from clinfer.ir.expr import Size
from clinfer.ir.value import Value

Sizes: TypeAlias = Annotated[list[Size], "sizes"]  # integers that may stay symbolic
Ints: TypeAlias = Annotated[list[int], "ints"]
Known: TypeAlias = Annotated[Array, "array"]
Ratios: TypeAlias = Annotated[list[tuple[Size, Size]], "ratios"]  # positive floats as fractions, which may too
AsSizes: TypeAlias = Callable[[Value], Sequence[Size]]

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Truncated:
    """A result whose length along an axis depends on data. The count is read back, and the next segment cuts it."""

    padded: Value
    axis: int
    count: Value


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def needs_host(self) -> bool:
        return "host" in self.signature.parameters

    @cached_property
    def known_inputs(self) -> dict[int, str]:
        """The place of each input whose contents it needs, and the form in which it takes them."""
        found = {}
        for place, parameter in enumerate(self.signature.parameters.values()):
            for annotation in (parameter.annotation, *typing.get_args(parameter.annotation)):
                if typing.get_origin(annotation) is Annotated and parameter.kind != parameter.KEYWORD_ONLY:
                    found[place] = annotation.__metadata__[0]
        return found


_VERSIONS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def operator(name: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        _VERSIONS[domain, name].append(Operator(function, since))
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [each for each in _VERSIONS.get((domain, name), []) if each.since <= opset]
    return max(versions, key=lambda each: each.since, default=None)
