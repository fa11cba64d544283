"""The settings of the sequence study."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from tbio.settings.base import Settings, declare
from tbio.settings.common import Command, CrossValidation, StudySettings
from tbio.settings.validation import File, Fraction, PositiveFloat


class Homology(Settings):
    """How similar sequences are treated."""

    identity: Fraction = declare(0.75, "Approximate identity above which sequences share a fold.")
    reduce_homology: bool = declare(
        False,
        "Keep only the longest of a class's similar sequences, as the paper does.",
        key="homology.reduce",
    )


class SequenceSettings(StudySettings):
    """The settings of `classify_sequences`."""

    # On the command line, model=NAME replaces `models`.
    DEFAULT_METHODS: ClassVar[Mapping[str, str | None]] = {"model": None, "moments": "pcdg"}

    features: Mapping[str, Any] | Sequence[Any] = declare(
        ("kmers", "codons", "protein", "moments"),
        "Feature sets; the inner folds select among their pairs with the models.",
    )
    models: Literal["auto"] | Mapping[str, Any] | Sequence[Any] = declare(
        "auto", "Models; auto is logistic, and also svm and mlp on up to 1,000 features."
    )
    published_models: Mapping[str, Any] | Sequence[Any] = declare(
        ("forest", "svm", "mlp"), "Models for the paper's three tests."
    )
    logistic_c: PositiveFloat | Literal["auto"] = declare(
        "auto", "C of the logistic model; auto is 1 / the feature count.", key="model_defaults.C"
    )
    positive_label: str = declare(
        "driver", "Name of the positive class.", key="data.positive_label"
    )
    negative_label: str = declare(
        "passenger", "Name of the negative class.", key="data.negative_label"
    )
    balance_classes: bool = declare(
        True, "Weight the classes equally in the models and the decision threshold."
    )
    cv: CrossValidation = declare(CrossValidation())
    homology: Homology = declare(Homology())


class SequenceFiles(Settings):
    """The input files of the sequence study. Without any, it runs on a simulation."""

    positives: File | None = declare(None, "FASTA file of the positive class.")
    negatives: File | None = declare(None, "FASTA file of the negative class.")
    scores: Sequence[File] = declare((), "Tables of other predictors' scores, to compare with.")
    low_scores: Sequence[str] = declare(
        (), "Their columns in which low means positive, such as p-values."
    )
    source_key: str | None = declare(
        "source", "Also report on each value of this key in the headers."
    )


class SequenceCommand(SequenceSettings, Command):
    """``experiment=sequence``."""

    files: SequenceFiles = declare(SequenceFiles(), key="data")
