"""The data types of a benchmark row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SIZES = ("small", "paper", "large")
OUTPUT_DIRECTORY = Path("outputs/bench")


@dataclass(frozen=True)
class Timing:
    """A peer's seconds for the whole job, and how far its answer is from tbio's."""

    seconds: float
    difference: float | None
    extrapolated: bool = False


Peer = Callable[[Any], Timing]


@dataclass(frozen=True)
class Case:
    """A job whose input is ready. Only ``run`` is timed.

    Each of the ``peers`` is given the ``answer`` that is taken from its result, and ``figures``
    takes further numbers from it for the record.
    """

    run: Callable[[], Any]
    peers: Mapping[str, Peer] = field(default_factory=dict)
    answer: Callable[[Any], Any] = lambda result: None
    figures: Callable[[Any], dict[str, float]] = lambda result: {}


@dataclass(frozen=True)
class Row:
    """``prepare(data)`` builds the case. ``data`` has a ``size`` and a description as its str.

    ``targets`` are the minimum speedups over peers, ``within`` is the target in seconds, and
    tbio is killed after ``timeout`` seconds on two cores, and each peer after ``peer_timeout``.
    """

    job: str
    prepare: Callable[[Any], Case]
    data: Any
    targets: Mapping[str, float] = field(default_factory=dict)
    within: float | None = None
    timeout: float = 60
    peer_timeout: float = 40
