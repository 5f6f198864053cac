"""Runs contenders in turn on one job, checks that they agree, and reports medians."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clinfer.cli.check import TOLERANCE, relative_error

_ROUNDS = 5
_SECONDS_A_TURN = 0.3
_SETTLING_SECONDS = 0.25  # the last contender's threads go on spinning for a while


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Sequence[Any]]  # returns once the device has finished
    to_numpy: Callable[[Any], np.ndarray] = np.asarray
    tolerance: float = TOLERANCE


@dataclass(frozen=True)
class Row:
    job: str
    peer: str
    ms: float
    peer_ms: float
    error: float

    @property
    def speed(self) -> float:
        """How many times as fast as the peer clinfer is."""
        return self.peer_ms / self.ms


def race(job: str, ours: Contender, *peers: Contender) -> list[Row]:
    errors = [check(job, ours, peer) for peer in peers]
    ms, *peer_ms = medians(ours, *peers)
    return [Row(job, peer.name, ms, *rest) for peer, *rest in zip(peers, peer_ms, errors, strict=True)]


def race_variants(job: str, variants: Mapping[str, Contender], peer: Contender) -> list[Row]:
    """Several ways to run clinfer against one peer. Each way's name ends its job's."""
    errors = [check(job, each, peer) for each in variants.values()]
    *ms, peer_ms = medians(*variants.values(), peer)
    return [
        Row(job + name, peer.name, own, peer_ms, error) for name, own, error in zip(variants, ms, errors, strict=True)
    ]


def medians(*contenders: Contender, rounds: int = _ROUNDS) -> list[float]:
    """In milliseconds."""
    times: dict[Contender, list[float]] = {each: [] for each in contenders}
    for _ in range(rounds):
        for contender, own in times.items():
            own += _turn(contender)
    return [1e3 * statistics.median(own) for own in times.values()]


def check(job: str, ours: Contender, peer: Contender) -> float:
    """The largest relative error of an output. One beyond the tolerance ends the run."""
    found, wanted = ([each.to_numpy(output) for output in each.run()] for each in (ours, peer))
    error = float(np.max([relative_error(*map(_sample, pair)) for pair in zip(found, wanted, strict=True)]))
    if not error <= max(ours.tolerance, peer.tolerance):
        raise SystemExit(f"{job}: {ours.name} and {peer.name} differ by {error:.1e}")
    return error


def _sample(array: np.ndarray) -> np.ndarray:
    """A prime stride meets every row and column of a result that is too large to compare quickly."""
    return array if array.size <= 2**25 else array.ravel()[::61]


def _turn(contender: Contender) -> list[float]:
    time.sleep(_SETTLING_SECONDS)
    contender.run()
    times: list[float] = []
    end = time.perf_counter() + _SECONDS_A_TURN
    while (start := time.perf_counter()) < end:
        contender.run()
        times.append(time.perf_counter() - start)
    return times
