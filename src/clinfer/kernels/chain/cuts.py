"""Where to cut a run of launches into chains, so that equal layers are equal chains and share a program."""

from collections.abc import Iterable, Iterator, Sequence

from clinfer.kernels.chain.links import fit
from clinfer.kernels.launch import Launch

_RECURRING = ("pointwise", "rows")  # within a layer too, so they do not show where one ends


def chains_of(launches: Sequence[Launch]) -> Iterator[list[Launch]]:
    links: list[Launch] = []
    layers: set[tuple[str, ...]] = set()
    for launch in launches:
        sources = _sources(links)
        if launch.name not in _RECURRING and launch.code.source in sources:
            start = sources.index(launch.code.source)
            layers.add(sources[start:])
            yield from filter(None, (links[:start], links[start:]))
            links = []
        elif links and (sources in layers or not fit([*links, launch])):
            yield links
            links = []
        links.append(launch)
    yield links


def merged(chains: Iterable[list[Launch]]) -> Iterator[list[Launch]]:
    """As many whole chains in each as fit, so that a run of equal layers still needs few programs."""
    links: list[Launch] = []
    for chain in chains:
        if links and not fit(links + chain):
            yield links
            links = []
        links = links + chain
    yield links


def _sources(links: list[Launch]) -> tuple[str, ...]:
    return tuple(each.code.source for each in links)
