"""The settings of the signature and comparison studies."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

from tbio.registry import FILTERS
from tbio.settings.base import Settings, declare
from tbio.settings.common import (
    Command,
    DirectedNetworkFiles,
    FoldCount,
    Metric,
    Scale,
    StudySettings,
)
from tbio.settings.validation import Count, File, NonNegativeInt, Range


class Preparation(Settings):
    """How a matrix and its labels become a cohort."""

    scale: Scale = declare("auto", "Scale of the values; auto infers it from them.")
    positive_label: Any = declare(None, "The positive class of two.")
    keep_features: Sequence[str] = declare(
        (), "Features to use although they separate the classes perfectly."
    )
    exclude_features: Sequence[str] = declare((), "Features or genes to leave out.")


class PatientCrossValidation(Settings):
    """Cross-validation over patients."""

    folds: FoldCount | Literal["loo"] = declare(
        5, "Number of outer folds; loo leaves out one patient."
    )
    repeats: Count = declare(1, "Number of repetitions, each with new folds.")
    published_folds: FoldCount | Literal["auto", "loo", "none"] = declare(
        "auto", "Folds of the published protocol; none skips it. auto is 5, or loo to 20 patients."
    )


class SizeRule(Settings):
    """Which signature sizes are tried, and how the inner folds select one.

    Examples
    --------
    >>> import tbio
    >>> tbio.SizeRule("near_best", tolerance=0.01)
    SizeRule(size='near_best', tolerance=0.01)
    """

    size: Count | Literal["auto", "best", "near_best"] = declare(
        "auto",
        "A fixed size, the best, or among those near the best the smallest or (auto) the target.",
    )
    metric: Metric | Literal["auto", "c_index", "r2", "spearman"] = declare(
        "auto", "Metric that selects the size; auto is auroc, c_index or spearman, by outcome."
    )
    tolerance: Annotated[float, Range(0)] | Literal["auto"] = declare(
        "auto",
        "Largest deficit in the metric that counts as near the best; auto is 0.02, or more for a "
        "linear model in a small cohort.",
    )
    target: Count | Literal["auto"] = declare(
        "auto",
        "The size that size=auto prefers, by default 40. For a linear model it is 10 (survival: "
        "15), and sizes up to three times the target are tried.",
    )
    max_features: Count = declare(500, "Largest size to try.")
    grid: Literal["auto", "all", "sparse", "round"] = declare(
        "auto",
        "Sizes to try; sparse takes steps of 5% beyond 50, and auto goes by the cost of a fit.",
    )

    @property
    def fixed_size(self) -> int | None:
        return None if isinstance(self.size, str) else self.size


class SelectionSettings(StudySettings):
    """The settings of `compare_methods`, which `find_signature` shares."""

    data: Preparation = declare(Preparation())
    cv: PatientCrossValidation = declare(PatientCrossValidation())
    ifs: SizeRule = declare(SizeRule())
    force_features: Sequence[str] = declare(
        (), "Features or genes that every signature includes.", key="data.force_features"
    )
    balance_classes: bool = declare(
        True, "Weight the classes equally in the model, the size and the decision threshold."
    )
    random_draws: Count = declare(
        50, "Number of random signatures in the baseline.", key="baselines.random_draws"
    )


class ExplanationSettings(Settings):
    """The settings of `explain_signature`."""

    connectors: NonNegativeInt = declare(
        10, "Maximum number of neighbours added to the subnetwork."
    )


class SignatureSettings(SelectionSettings):
    """The settings of `find_signature`."""

    DEFAULT_METHODS: ClassVar[Mapping[str, str | None]] = {"ranker": "distill", "model": "ridge"}

    permutations: NonNegativeInt = declare(0, "Number of reruns on permuted labels, for a p-value.")
    half_samples: NonNegativeInt | Literal["auto"] = declare(
        "auto", "Half-samples for selection frequencies; auto is 100, or 0 for a slow ranker."
    )
    q_values: bool = declare(True, "Test each feature against the outcome, for its q-value.")
    correct_batches: bool = declare(True, "Correct each batch's location and scale in the folds.")
    explain: ExplanationSettings = declare(ExplanationSettings())


class CohortFiles(Settings):
    """The files of one cohort, and the columns of its sample sheet."""

    example: Literal["golub", "simulated", "simulated_full"] = declare(
        "golub", "The cohort to use without a matrix."
    )
    expression: Sequence[File] = declare(
        (), "The matrix, a GEO series, or a directory or list of per-sample files."
    )
    orientation: Literal["auto", "features_in_rows", "samples_in_rows"] = declare(
        "auto", "What the matrix's rows are, if the file is ambiguous."
    )
    feature_column: str | None = declare(None, "The matrix's column of feature ids, if ambiguous.")
    layer: str | None = declare(None, "The layer of an AnnData file, or raw; by default X.")
    samples: File | None = declare(None, "The sample sheet.")
    platform: File | None = declare(None, "A table that maps features to gene symbols.")
    label: str | None = declare(None, "Column of the class to predict.")
    target_column: str | None = declare(
        None, "Column of a continuous or ordinal outcome to predict.", key="data.target"
    )
    negative_label: str | None = declare(None, "The class to compare with the positive one.")
    patient: str | None = declare(
        None, "Column of patients; by default inferred, and none declares the samples independent."
    )
    tissue: str | None = declare(
        None, "Column of tissues, to combine into one row for each patient."
    )
    batch: str | None = declare(None, "Column of batches, to correct and to leave out in turn.")
    covariates: Sequence[str] = declare((), "Clinical columns, to score alone and with the genes.")
    time: str | None = declare(None, "Column of follow-up times; without a label, the outcome.")
    event: str | None = declare(None, "Column of events, as 0/1, 1/2 or words.")
    event_label: str | None = declare(
        None, "The value that marks an event, if the coding is ambiguous."
    )
    horizon: float | None = declare(
        None, "Predict the event status at this time, in the units of the time column."
    )
    gene_list: File | None = declare(
        None, "A gene list to evaluate instead of ranking.", key="data.genes"
    )


class CohortCommand(Command):
    """What the command line adds to the studies of one cohort."""

    files: CohortFiles = declare(CohortFiles(), key="data")
    context: DirectedNetworkFiles = declare(DirectedNetworkFiles(), key="data")
    rankers: Sequence[str] = declare((), "Rankers to compare; the first is the reference.")
    models: Sequence[str] = declare((), "Models to compare; the first is the reference.")
    method_settings: Mapping[str, Any] = declare(
        MappingProxyType({}),
        "Parameters of compared methods, as +settings.knn.n_neighbors=5.",
        key="settings",
    )


DEFAULT_RANKERS = (*FILTERS, "aggregate")
DEFAULT_MODELS = ("svm", "tree", "knn", "naive_bayes")


def get_default_methods(outcome_kind: str) -> tuple[Sequence[str], Sequence[str]]:
    """Return the names of the rankers and of the models that are compared by default."""
    if outcome_kind == "classes":
        return DEFAULT_RANKERS, DEFAULT_MODELS
    return ("distill", "correlation", "lasso"), ("ridge",)


class SignatureCommand(SignatureSettings, CohortCommand):
    """``experiment=signature``."""


class CompareCommand(SelectionSettings, CohortCommand):
    """``experiment=compare``."""

    files: CohortFiles = declare(CohortFiles(example="simulated"), key="data")
    rankers: Sequence[str] = declare(DEFAULT_RANKERS, "Rankers; the first is the reference.")
    models: Sequence[str] = declare(DEFAULT_MODELS, "Models; the first is the reference.")
