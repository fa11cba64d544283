"""The settings of the prioritisation study."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Annotated, ClassVar, Literal

from tbio.errors import InputError
from tbio.settings.base import Settings, declare
from tbio.settings.common import Command, CrossValidation, NetworkFiles, StudySettings
from tbio.settings.validation import Count, File, Fraction, PositiveFloat, Probability, Range

Method = Literal["ensemble", "logistic", "gnn", "count"]


class TermSelection(Settings):
    """How `prioritize_genes` selects key terms.

    Examples
    --------
    >>> import tbio
    >>> tbio.TermSelection(partitions=2, max_features=10)
    TermSelection(partitions=2, max_features=10)
    """

    partitions: Count | Literal["auto"] = declare(
        "auto", "Number of parts into which the other genes are split."
    )
    ratio: PositiveFloat = declare(
        5.0, "Other genes for each known gene in a partition, under auto."
    )
    max_partitions: Count = declare(8, "Maximum number of partitions used, under auto.")
    binning: Literal["integer"] | Sequence[Probability] = declare(
        (0.05, 0.001), "p-values at which enrichment is binned, or the integer part of -log10 p."
    )
    min_cramers_v: Fraction = declare(0.1, "Minimum Cramér's V between a term and the label.")
    criterion: Literal["mid", "miq"] = declare("mid", "mRMR's criterion: difference or quotient.")
    pool: Count | None = declare(None, "Number of the most relevant terms that mRMR picks from.")
    max_features: Count = declare(500, "Length of the IFS curve.", key="ifs.max_features")
    size_growth: Annotated[float, Range(1)] = declare(
        1.25,
        "Ratio of successive sizes on the IFS curve; 1 tries every size.",
        key="ifs.size_growth",
    )
    folds: Annotated[int, Range(2)] = declare(
        10, "Folds of the IFS curve.", key="cv.published_folds"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.binning:
            raise InputError("`binning` must be integer or a list of one or more p-values.")


class PrioritizeSettings(StudySettings):
    """The settings of `prioritize_genes`."""

    DEFAULT_METHODS: ClassVar[Mapping[str, str | None]] = {"model": "dagging"}

    method: Method = declare(
        "ensemble", "The method that ranks the candidates; count is the paper's."
    )
    also: Sequence[Method] = declare((), "Further methods to score on the same folds.")
    cv: CrossValidation = declare(CrossValidation())
    selection: TermSelection = declare(TermSelection(), key="terms")
    cache: bool | File | PathLike[str] | None = declare(
        True, "Directory for enrichment scores; true is ~/.cache/tbio, false none."
    )


class PrioritizeFiles(NetworkFiles):
    """The input files of the prioritisation study. Without any, it runs on a simulation."""

    network: Sequence[File] = declare((), "STRING's links, or any edge lists.")  # type: ignore[assignment]
    positives: File | None = declare(None, "The known genes.")
    negatives: File | None = declare(
        None, "The genes to train and test against; by default all the others."
    )
    features: Sequence[File] = declare((), "Tables of genes by numeric columns.")
    test_folds: File | None = declare(
        None, "A table of genes with a column of fold numbers for each repeat.", key="data.folds"
    )
    exclude: Sequence[File] = declare((), "Genes to omit from the candidates.")
    without_channels: Sequence[str] = declare(
        (), "STRING evidence to leave out, such as textmining."
    )
    without_evidence: Sequence[str] = declare((), "GO evidence codes to leave out, such as IEA.")


class PrioritizeCommand(PrioritizeSettings, Command):
    """``experiment=prioritize``."""

    files: PrioritizeFiles = declare(PrioritizeFiles(), key="data")
