"""From the bytes of tokens to text that is safe to pass on at once."""

import codecs
import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Text(NamedTuple):
    characters: str
    is_hidden: bytes  # for each character, whether it belongs to a control token

    @classmethod
    def of(cls, characters: str, *, is_hidden: bool = False) -> "Text":
        return cls(characters, bytes([is_hidden]) * len(characters))

    @property
    def shown(self) -> str:
        return "".join(itertools.compress(self.characters, (not each for each in self.is_hidden)))

    def part(self, start: int, end: int | None = None) -> "Text":
        return Text(self.characters[start:end], self.is_hidden[start:end])

    def joined(self, other: "Text") -> "Text":
        return Text(self.characters + other.characters, self.is_hidden + other.is_hidden)


NOTHING = Text.of("")


class Stops:
    """Ends a text before the first stop string. Part of a character, or what may become a stop string, is held back."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._decoder = stops, codecs.getincrementaldecoder("utf-8")("replace")
        self.held = NOTHING
        self.found: str | None = None

    def feed(self, piece: bytes | str) -> Text:
        """A piece that is a string is a control token's text. A stop string can hold it only whole."""
        text = Text.of(piece, is_hidden=True) if isinstance(piece, str) else Text.of(self._decoder.decode(piece))
        text, self.held = self.held.joined(text), NOTHING
        if isinstance(piece, str) and not any(piece in stop for stop in self._stops):
            return text
        held = text.characters
        if found := [(at + len(stop), at, stop) for stop in self._stops if (at := held.find(stop)) >= 0]:
            _, at, self.found = min(
                found
            )  # the one that ends first, so that it does not matter how tokens cut the text
            return text.part(0, at)
        starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stops))
        safe = next(starts, len(held))
        self.held = text.part(safe)
        return text.part(0, safe)
