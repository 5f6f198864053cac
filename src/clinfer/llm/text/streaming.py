"""From the bytes of tokens to text that is safe to show at once."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Sequence


def stream_text(pieces: Iterable[bytes | str], stops: Sequence[str] = ()) -> Iterator[str]:
    """Ends before the first stop string. Part of a character, or what may become a stop string, is held back.

    A piece that is a string is a control token's text: it can be part of a stop string, but is never shown.
    """
    decoder, held, is_shown = codecs.getincrementaldecoder("utf-8")("replace"), "", list[bool]()
    for piece in pieces:
        text = piece if isinstance(piece, str) else decoder.decode(piece)
        held, is_shown = held + text, is_shown + [isinstance(piece, bytes)] * len(text)
        if found := [(at + len(stop), at) for stop in stops if (at := held.find(stop)) >= 0]:
            held = held[: min(found)[1]]  # the one that ends first, so that it does not matter how tokens cut the text
            break
        safe = next((at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops)), len(held))
        if shown := "".join(itertools.compress(held[:safe], is_shown)):
            yield shown
        held, is_shown = held[safe:], is_shown[safe:]
    if shown := "".join(itertools.compress(held, is_shown)):
        yield shown
