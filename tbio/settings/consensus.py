"""The settings of the consensus study."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tbio.settings.base import Settings, declare
from tbio.settings.common import Command, DirectedNetworkFiles, FoldCount, StudySettings
from tbio.settings.validation import Count, File, NonNegativeInt


class ConsensusSignature(Settings):
    """The signature of each cohort, of each cancer type, and of all."""

    size: Count = declare(50, "Number of genes in a signature.")
    all_samples: bool = declare(
        True, "Rank each cohort on all its samples, not on the paper's 70%."
    )


class TransferCrossValidation(Settings):
    """Cross-validation within each held-out cohort."""

    folds: FoldCount = declare(5, "Folds in a held-out cohort; fewer if it is too small.")
    repeats: Count = declare(4, "Number of repetitions, each with new folds.")
    components: Count = declare(10, "Number of principal components to select from.")


class ConsensusSettings(StudySettings):
    """The settings of `find_consensus`."""

    DEFAULT_METHODS: ClassVar[Mapping[str, str | None]] = {"ranker": "netrank"}

    signature: ConsensusSignature = declare(ConsensusSignature())
    cv: TransferCrossValidation = declare(TransferCrossValidation())
    random_draws: Count = declare(
        30,
        "Number of degree-matched random signatures for each cohort.",
        key="baselines.random_draws",
    )
    permutations: NonNegativeInt = declare(
        128, "Number of permutations for each gene's p-value given its degree."
    )
    shuffle_labels: bool = declare(
        False, "Permute the outcome within each cohort, as a negative control."
    )
    prefer_survival: bool = declare(
        False,
        "Use a cohort's time_column and event_column where it has them.",
        key="data.prefer_survival",
    )


class ConsensusFiles(DirectedNetworkFiles):
    """The input files of the consensus study."""

    cohorts: File | None = declare(
        None, "A table with name, file and phenotype_column; by default a simulation."
    )
    gene_lists: Sequence[File] = declare(
        (), "Lists to compare with, such as drivers or drug targets."
    )


class ConsensusCommand(ConsensusSettings, Command):
    """``experiment=consensus``."""

    files: ConsensusFiles = declare(ConsensusFiles(), key="data")
