"""What every study reports, whatever else it finds."""

from dataclasses import dataclass, field
from typing import Any

from tbio.evaluation.intervals import Intervals
from tbio.studies.presentation import Reportable

Metrics = dict[str, float]

_SUMMARY_FIELDS = ("held_out", "held_out_interval", "baselines", "published_protocol", "seconds")


@dataclass(frozen=True, repr=False, kw_only=True)
class StudyResult(Reportable):
    """A study's findings as plain data on the host, from which its report is written.

    Attributes
    ----------
    held_out, held_out_interval : dict
        The metrics to quote, and their 95% intervals.
    baselines : dict
        The metrics of each trivial predictor on the same folds.
    published_protocol : dict
        The metrics under the paper's own protocol, which may leak.
    seconds : dict
        The wall time of each stage.
    notes, caveats : list of str
        What was done to the input, and what limits the result.
    exclusions : dict
        The ids of the samples that were left out, by reason.
    title : str or None
        The heading of the report, if not the study's default.
    """

    held_out: Metrics
    held_out_interval: Intervals
    baselines: dict[str, Metrics]
    published_protocol: Metrics
    seconds: dict[str, float]
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    exclusions: dict[str, list[str]] = field(default_factory=dict)
    title: str | None = None

    def to_summary(self) -> dict[str, Any]:
        """Return the fields that every ``summary.json`` holds."""
        return {name: getattr(self, name) for name in _SUMMARY_FIELDS}
