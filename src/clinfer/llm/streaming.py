"""From the bytes of tokens to text that is safe to show at once."""

import codecs
from collections.abc import Iterable, Iterator, Sequence


def stream_text(pieces: Iterable[bytes], stops: Sequence[str] = ()) -> Iterator[str]:
    """Ends before the first stop string. Part of a character, or what may become a stop string, is held back."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
    for piece in pieces:
        held += decoder.decode(piece)
        if found := [(at + len(stop), at) for stop in stops if (at := held.find(stop)) >= 0]:
            held = held[: min(found)[1]]  # the one that ends first, so that it does not matter how tokens cut the text
            break
        safe = next((at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops)), len(held))
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held
