"""What a model reports of its work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    builds: int  # programs built or loaded so far
    launches: int  # in the last run, or for the last token
    host_ops: list[str]  # nodes that the host ran in the last run: loops, strings, and the keeping of sequences
    device_bytes: int
