"""Where to cut a run of launches into chains, so that equal layers are equal chains and share a program."""

from collections.abc import Callable, Iterator, Sequence

from clinfer.kernels.launch import Launch

_RECURRING = ("pointwise", "rows")  # within a layer too, so they do not show where one ends


def chains_of(launches: Sequence[Launch], fits: Callable[[list[Launch]], bool]) -> Iterator[list[Launch]]:
    links: list[Launch] = []
    layers: set[tuple[str, ...]] = set()
    for launch in launches:
        sources = _sources(links)
        if launch.name not in _RECURRING and launch.code.source in sources:
            start = sources.index(launch.code.source)
            layers.add(sources[start:])
            yield from filter(None, (links[:start], links[start:]))
            links = []
        elif links and (sources in layers or not fits([*links, launch])):
            yield links
            links = []
        links.append(launch)
    yield links


def _sources(links: list[Launch]) -> tuple[str, ...]:
    return tuple(each.code.source for each in links)
