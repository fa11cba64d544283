"""The encoders and models among whose pairs the inner folds select."""

from collections.abc import Mapping, Sequence
from typing import Any

from tbio.data.names import require_name
from tbio.errors import InputError
from tbio.models.base import Classifier, create_classifier
from tbio.preprocessing.sequence import SequenceComposition, SequenceEncoder, SequenceMoments
from tbio.registry import METHODS
from tbio.settings.sequence import SequenceSettings
from tbio.studies.sequence.preparation import PreparedSequences

# A name, several, an estimator, or estimators by name.
Methods = str | Sequence[str] | Mapping[str, Any] | Any

AUTO = "auto"
MAX_SVM_ROWS = 10_000
_MAX_NONLINEAR_FEATURES = 1000


def resolve_encoders(requested: Methods, moments: SequenceMoments) -> dict[str, SequenceEncoder]:
    available = {
        "kmers": SequenceComposition((1, 2, 3, 4), codons=False),
        "codons": SequenceComposition(()),
        "protein": SequenceComposition((), peptides=True),
        "moments": moments,
    }
    methods = _resolve_names(requested, available, "features")
    if not methods or not all(isinstance(encoder, SequenceEncoder) for encoder in methods.values()):
        raise InputError(f"`features` must be among {', '.join(available)}, or tbio's encoders.")
    for encoder in methods.values():
        encoder.check_settings()
    return methods


def resolve_classifiers(
    parameter: str, sequences: PreparedSequences, settings: SequenceSettings, *, balance: bool
) -> dict[str, Classifier]:
    """Return the classifiers that the setting named ``parameter`` lists."""
    requested = getattr(settings, parameter)
    available = {name: settings.resolve_method("model", name) for name in METHODS["model"]}
    requested = ("logistic", "svm", "mlp") if requested == AUTO else requested
    methods = _resolve_names(requested, available, parameter)
    # The SVM's memory is quadratic in the row count, so above the limit it only runs on its own.
    is_large = len(sequences.rows) > MAX_SVM_ROWS
    if is_large and len(methods) > 1 and methods.get("svm") is available["svm"]:
        del methods["svm"]
    return {
        name: create_classifier(model, sequences.classes, balance=balance)
        for name, model in methods.items()
    }


def list_candidate_pairs(
    encoders: Mapping[str, SequenceEncoder], models: Mapping[str, Classifier], *, auto: bool
) -> list[tuple[str, str]]:
    """Return all (encoder, model) names. With ``auto``, wide encoders get only ``logistic``."""
    return [
        (name, model)
        for name, encoder in encoders.items()
        for model in models
        if not auto
        or model == "logistic"
        or len(encoder.get_feature_names_out()) <= _MAX_NONLINEAR_FEATURES
    ]


def _resolve_names(
    requested: Methods, available: Mapping[str, Any], parameter: str
) -> dict[str, Any]:
    if isinstance(requested, Mapping):
        return dict(requested)
    methods = {}
    for item in requested if isinstance(requested, list | tuple) else [requested]:
        if isinstance(item, str):
            name = require_name(item, available, f"`{parameter}` has no choice '{item}'.")
            methods[name] = available[name]
        else:
            name = type(item).__name__
            methods[f"{name} {len(methods) + 1}" if name in methods else name] = item
    return methods
