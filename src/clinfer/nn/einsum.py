"""Einstein summation, as one matrix product for each operand after the first."""

import re
from collections import Counter
from collections.abc import Sequence

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir.expr import Size, product
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, broadcast_shape


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    terms, result = _parse(equation, operands)
    sizes: dict[str, Size] = {}
    for labels, x in zip(terms, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast_shape([sizes.get(label, 1)], [size])

    def arranged(x: Value, labels: list[str], *groups: list[str]) -> Value:
        """Summed over the labels that no group has, with one axis for each group. A repeated label is a diagonal."""
        kept = [label for group in groups for label in group]
        order = kept + [label for label in dict.fromkeys(labels) if label not in kept]
        shape = [sizes[label] for label in order]
        x = x.broadcast_to([sizes[label] for label in labels])
        x = x.reindex(shape, [axes_of(shape)[order.index(label)] for label in labels])
        return build.reduce("add", x, range(len(kept), x.rank)).reshape(
            [product(map(sizes.__getitem__, g)) for g in groups]
        )

    x, labels = operands[0], terms[0]
    for place, (y, others) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = {*result, *(label for term in terms[place:] for label in term)}
        batch = [n for n in sizes if n in labels and n in others and n in later]
        summed = [n for n in sizes if n in labels and n in others and n not in later]
        rows = [n for n in sizes if n in labels and n not in others and n in later]
        columns = [n for n in sizes if n not in labels and n in others and n in later]
        a, b = arranged(x, labels, batch, rows, summed), arranged(y, others, batch, summed, columns)
        labels = batch + rows + columns
        x = (build.matmul(a, b) if summed else a * b).reshape([sizes[label] for label in labels])
    return arranged(x, labels, *([label] for label in result))


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The axes of an ellipsis are numbered from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(
        re.fullmatch(r"[A-Za-z]*(\.{3})?[A-Za-z]*", each) for each in [*texts, right]
    ):
        raise InputError(f"{equation!r} is not an equation for {len(operands)} operands")

    def labels(text: str, dotted: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(str(-n) for n in range(dotted if dots else 0, 0, -1)), *after]

    dotted = [x.rank - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=True)]
    terms = list(map(labels, texts, dotted))
    for term, text, x in zip(terms, texts, operands, strict=True):
        if len(term) != x.rank:
            raise InputError(f"{text!r} does not fit shape {show(x.shape)}")
    once = sorted(letter for letter, times in Counter(left).items() if times == 1 and letter.isalpha())
    result = labels(right if arrow else "..." + "".join(once), max(dotted))
    if len(set(result)) < len(result) or not set(result) <= {label for term in terms for label in term}:
        raise InputError(f"the result of {equation!r} repeats a label, or has one that no operand has")
    return terms, result
