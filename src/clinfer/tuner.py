"""`clinfer tune`'s search: which candidates to time, in which order."""

import time
from collections.abc import Iterable, Mapping, Sequence

from clinfer.compiler.measuring import Site, is_comparable, measure
from clinfer.compiler.planning import Draft
from clinfer.kernels.launch import Choice
from clinfer.runtime.devices import Device, tuning_of
from clinfer.runtime.executable import Timing
from clinfer.runtime.workspace import Workspace

__all__ = ["Site", "batches", "sites_of", "tune"]

_BATCH = 8  # candidates that are built together, and then saved together


def sites_of(timings: Iterable[Timing], drafts: Mapping[int, Draft]) -> list[Site]:
    """The costliest first. `drafts` are those that `Plans` kept."""
    sites: dict[str, Site] = {}
    choices = {plan: _choices(draft) for plan, draft in drafts.items()}
    for timing in timings:
        if choice := choices[id(timing.plan)].get(timing.kernel.tuning_key or ""):
            site = sites.setdefault(choice.key, Site(choice, drafts[id(timing.plan)].scope, timing.symbols))
            site.launches, site.nanoseconds = site.launches + 1, site.nanoseconds + timing.end - timing.start
    return sorted(sites.values(), key=lambda site: -site.nanoseconds)


def _choices(draft: Draft) -> dict[str, Choice]:
    return {each.choice.key: each.choice for each in draft.unchained if each.choice and is_comparable(each)}


def batches(sites: Sequence[Site], device: Device) -> list[tuple[Site, list[str]]]:
    """The candidates that are still to try. Every site's likeliest ones come before any site's others."""
    results, found = tuning_of(device).read(), []
    for site in sites:
        _, *others = site.choice.candidates
        untried = [name for name in others if name not in results.get(site.choice.key, {})]
        found += [(first, site, untried[first : first + _BATCH]) for first in range(0, len(untried), _BATCH)]
    return [(site, names) for _, site, names in sorted(found, key=lambda batch: batch[0])]


def tune(site: Site, names: Sequence[str], device: Device, deadline: float) -> None:
    """Saves what it has measured when `time.monotonic` passes the deadline, and when it is interrupted too."""
    shares: dict[str, float | None] = {}
    workspace = Workspace(device)
    try:
        with workspace, workspace.timed():
            for name, share in measure(site, names, workspace):
                shares[name] = share
                if time.monotonic() > deadline:
                    break
    finally:
        workspace.close()
        tuning_of(device).add(site.choice.key, shares)
