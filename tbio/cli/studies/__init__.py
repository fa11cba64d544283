"""The command line's adapter for each study, in the module that the config's ``study`` names.

A module has ``TABLES``, the names of all the ``.tsv`` files that the study may write, and
``prepare_study(settings, config)``, which reads the inputs and returns a `StudyCall`. That function
imports no estimator, so that an input error is reported quickly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StudyCall:
    """A study whose inputs have been read. ``run(settings=, runtime=)`` returns its result.

    ``run`` may be sent to a cluster's worker, where `HydraConfig` is not set.
    """

    title: str
    run: Callable[..., Any]
    notes: Sequence[str] = ()  # on the inputs, for the report
    files: Sequence[str | None] = ()  # to name in a `DataError`
