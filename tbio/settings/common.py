"""The settings that several studies share."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, get_args

from tbio.errors import InputError
from tbio.registry import create_method
from tbio.settings.base import Settings, declare
from tbio.settings.validation import Count, File, NonNegativeInt, Range

LEAVE_ONE_OUT, MIN_FOLDS = "loo", 3
FoldCount = Annotated[int, Range(MIN_FOLDS)]
Metric = Literal["accuracy", "sensitivity", "specificity", "mcc", "auroc", "auprc"]
METRICS: tuple[str, ...] = get_args(Metric)
Scale = Literal["auto", "log", "linear", "counts"]


def parse_budget(memory: str | None) -> int | None:
    """Convert a size such as ``8GB`` or ``500M`` to bytes, in powers of 1,024 as Slurm does."""
    if memory is None:
        return None
    match = re.fullmatch(r"(\d*\.?\d+) *([MGT])(I?B)?", str(memory).strip().upper())
    if not match:
        raise InputError(f"`memory={memory}` must be a size with its unit, such as 8GB or 1500MB.")
    return int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2])))


class Execution(Settings):
    """Where a study runs. No result depends on ``workers``, ``memory`` or ``cluster``."""

    device: Any = declare("auto", "auto, cpu, cuda or cuda:N.")
    workers: Count | None = declare(None, "Concurrent tasks; by default one for each core.")
    memory: str | None = declare(None, "Memory budget, such as 8GB; by default what is free.")
    cluster: str | None = declare(None, "Address of a Dask scheduler, as tcp://HOST:PORT.")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_budget(self.memory)


class CrossValidation(Settings):
    """The outer cross-validation."""

    folds: FoldCount = declare(5, "Number of outer folds.")
    repeats: Count = declare(1, "Number of repetitions, each with new folds.")


class StudySettings(Settings):
    """What every study takes."""

    # The registered method that the study uses by default, for each kind that it takes.
    DEFAULT_METHODS: ClassVar[Mapping[str, str | None]] = {}

    random_state: NonNegativeInt = declare(0, "Seed of the folds and of all draws.", key="seed")
    execution: Execution = declare(Execution(), key="")

    def resolve_method(self, kind: str, method: Any) -> Any:
        """Return the ranker or model for a registered name, an estimator, or None (the default)."""
        method = self.DEFAULT_METHODS[kind] if method is None else method
        return (
            create_method(kind, method, self.get_keywords()) if isinstance(method, str) else method
        )


class Command(Settings):
    """What every study takes on the command line only."""

    out: File | None = declare(
        None, "Run directory; by default outputs/<date>/<time>. A stopped run resumes in it."
    )
    overwrite: bool = declare(False, "Replace a finished run in the run directory.")


class NetworkFiles(Settings):
    """A gene network and gene sets."""

    network: File | None = declare(None, "STRING's links, or any edge list.")
    min_score: float | None = declare(None, "Minimum edge score, on the file's own scale.")
    names: Sequence[File] = declare((), "Tables that map ids and old symbols to gene symbols.")
    gene_sets: Sequence[File] = declare((), "GMT or GAF files.")
    ontology: File | None = declare(None, "The OBO file for a GAF.")


class DirectedNetworkFiles(NetworkFiles):
    """A gene network that may be directed, and gene sets."""

    directed: bool = declare(False, "Edges run from the first gene to the second, for NetRank.")
