"""Saving a predictor as JSON and safetensors. Loading one runs no code from it."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tbio.data.calibration import Calibration, LinearCalibration
from tbio.errors import InputError
from tbio.execution.run_directory import MODEL_FILE, find_model_directory
from tbio.filesystem import write_atomically
from tbio.io.delimited import FilePath
from tbio.predictor.base import Predictor as Predictor
from tbio.predictor.drift import DriftReference
from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.formula import LinearScorer
from tbio.predictor.predictions import ClassPredictor
from tbio.predictor.regression import BaselineHazard, ContinuousPredictor, SurvivalPredictor
from tbio.predictor.signature import SignaturePredictor
from tbio.predictor.training_record import TrainingRecord
from tbio.registry import METHODS, Method, find_method_name

# PyTorch, scikit-learn and SciPy are imported where needed, since a linear signature needs none.
if TYPE_CHECKING:
    from tbio.models.base import Model

type Arrays = dict[str, NDArray[Any]]

MODEL_FORMAT = 2
_ENCODERS = {
    "moments": Method("preprocessing.sequence.SequenceMoments"),
    "composition": Method("preprocessing.sequence.SequenceComposition"),
}
_SIGNATURE_TYPES: dict[str, type[SignaturePredictor]] = {
    "classes": ExpressionPredictor,
    "continuous": ContinuousPredictor,
    "survival": SurvivalPredictor,
}
_LINEAR_KIND = "linear"
_ARRAY_FILE = "model.safetensors"
_TEXT_FIELDS = (
    *("scale", "apparent_scale", "features", "genes", "highest_in", "tissues", "columns"),
    *("target_depth", "background_features", "background_tissues", "measured"),
    "requires_rescaling",
)
_ARRAY_FIELDS = {"library_fractions": "library_shares", "reference_counts": "reference_counts"}
_ARRAY_GROUPS = {"drift": DriftReference, "training": TrainingRecord, "baseline": BaselineHazard}
_MODEL_PREFIX = "model."


def save_predictor(predictor: Predictor, directory: FilePath) -> None:
    """Save a predictor as ``model.json`` and ``model.safetensors``.

    Parameters
    ----------
    predictor : ExpressionPredictor, SurvivalPredictor, ContinuousPredictor or SequencePredictor
        The ``predictor`` of a study's result.
    directory : str or path
        A directory that holds no model. It is created if necessary.

    Examples
    --------
    >>> import tempfile, tbio
    >>> result = tbio.find_signature(*tbio.load_golub(), max_features=5, random_draws=1)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tbio.save_predictor(result.predictor, directory)
    ...     tbio.load_predictor(directory).features == result.predictor.features
    True
    """
    directory = Path(directory).expanduser()
    model, state = _serialize_model(predictor.model)
    if (directory / MODEL_FILE).exists():
        raise InputError(f"{directory} already holds a model. Choose another directory.")
    inputs, arrays = _serialize_inputs(predictor)
    description = {
        "format": MODEL_FORMAT,
        "simulated": predictor.simulated,
        "outcome": predictor.outcome_kind,
        "classes": predictor.classes.tolist() if isinstance(predictor, ClassPredictor) else [],
        **model,
        "calibration": asdict(predictor.calibration),
        **inputs,
    }
    arrays |= {_MODEL_PREFIX + name: array for name, array in state.items()}
    description = json.loads(json.dumps(description, default=_convert_to_json))
    array_bytes = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    checksum = _compute_checksum(description, array_bytes)
    text = json.dumps({"checksum": checksum} | description, indent=1)
    # The description is written last, so its presence implies a complete model.
    for name, content in ((_ARRAY_FILE, array_bytes), (MODEL_FILE, text.encode())):
        with write_atomically(directory / name) as partial:
            partial.write_bytes(content)


def _compute_checksum(description: dict[str, Any], array_bytes: bytes) -> str:
    """The JSON is hashed in canonical form, so that line endings and indentation do not count."""
    canonical = json.dumps(description, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode() + array_bytes).hexdigest()


def _serialize_model(model: "Model | LinearScorer") -> tuple[dict[str, Any], Arrays]:
    if isinstance(model, LinearScorer):
        return {"model": _LINEAR_KIND}, asdict(model)
    if (kind := find_method_name("model", model)) is None:
        names = ", ".join(METHODS["model"])
        raise InputError(f"Only tbio's own models can be saved ({names}), as others need pickle.")
    state = {name: tensor.numpy() for name, tensor in model.state_.items()}
    return {"model": kind, "parameters": model.get_params() | {"device": "cpu"}}, state


def _serialize_inputs(predictor: Predictor) -> tuple[dict[str, Any], Arrays]:
    """Return the metadata and the arrays that define how the model's features are prepared."""
    fields = vars(predictor)
    if isinstance(predictor, SignaturePredictor):
        arrays = {key: fields[name] for name, key in _ARRAY_FIELDS.items()}
        for group in _ARRAY_GROUPS.keys() & fields.keys():
            arrays |= {f"{group}.{name}": array for name, array in asdict(fields[group]).items()}
        return {"input": "expression"} | {name: fields[name] for name in _TEXT_FIELDS}, arrays
    encoder = fields["encoder"]
    kinds = {method.import_class(): name for name, method in _ENCODERS.items()}
    if type(encoder) not in kinds:
        raise InputError("Only tbio's own encoders can be saved, as others need pickle.")
    return {
        "input": "sequence",
        "encoder": kinds[type(encoder)],
        "encoder_parameters": encoder.get_params() | {"device": "cpu"},
    }, {}


def _convert_to_json(setting: object) -> object:
    """Convert a NumPy scalar or array. A random generator is not needed after fitting."""
    return None if isinstance(setting, np.random.RandomState) else np.asarray(setting).tolist()


def load_predictor(directory: FilePath) -> Predictor:
    """Load a saved predictor, after verifying its checksum.

    Parameters
    ----------
    directory : str or path
        A run directory, or the directory of `save_predictor`.

    Returns
    -------
    ExpressionPredictor, SurvivalPredictor, ContinuousPredictor or SequencePredictor

    Examples
    --------
    >>> import tempfile, tbio
    >>> result = tbio.find_signature(*tbio.load_golub(), max_features=5, random_draws=1)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tbio.save_predictor(result.predictor, directory)
    ...     tbio.load_predictor(directory).classes.tolist()
    ['ALL', 'AML']
    """
    directory = find_model_directory(directory)
    try:
        description = json.loads((directory / MODEL_FILE).read_text(encoding="utf-8"))
        if description["format"] <= MODEL_FORMAT:
            array_bytes = (directory / _ARRAY_FILE).read_bytes()
            checksum = description.pop("checksum", "")
            is_format_1 = description["format"] == 1 and not checksum
            if not is_format_1 and checksum != _compute_checksum(description, array_bytes):
                raise ValueError(f"{MODEL_FILE} and {_ARRAY_FILE} do not match their checksum")
            arrays = load(array_bytes)
            if is_format_1:
                from tbio.predictor.migration import migrate_format_1

                description, arrays = migrate_format_1(description, arrays, directory)
            return _build_predictor(description, arrays)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The model in {directory} is damaged ({error!r}). Copy or train it again."
        ) from None
    raise InputError(
        f"{directory} is in format {description['format']}, from a later tbio. Upgrade tbio."
    )


def load_expression_predictor(directory: FilePath) -> SignaturePredictor:
    predictor = load_predictor(directory)
    if not isinstance(predictor, SignaturePredictor):
        raise InputError(f"{directory} holds no expression model. Give a run of a signature.")
    return predictor


def _select_group(arrays: Arrays, prefix: str) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def _build_model(description: dict[str, Any], state: Arrays) -> "Model | LinearScorer":
    if description["model"] == _LINEAR_KIND:
        return LinearScorer(**state)
    import torch

    model_class = METHODS["model"][description["model"]].import_class()
    model: Model = model_class(**description["parameters"])
    model.state_ = {name: torch.tensor(array, device="cpu") for name, array in state.items()}
    return model


def _build_predictor(description: dict[str, Any], arrays: Arrays) -> Predictor:
    has_classes, fitted = description["outcome"] == "classes", description["calibration"]
    calibration = (Calibration if has_classes else LinearCalibration)(
        fitted["slope"],
        tuple(fitted["offsets"]),
        tuple(fitted["prevalence"]) if fitted.get("prevalence") else None,
        fitted.get("balanced", False),
    )
    fields: dict[str, Any] = {
        "model": _build_model(description, _select_group(arrays, _MODEL_PREFIX)),
        "calibration": calibration,
        "simulated": description["simulated"],
    }
    if has_classes:
        fields["classes"] = np.array(description["classes"])
    predictor: Predictor
    if description["input"] == "sequence":
        from tbio.predictor.sequence import SequencePredictor

        encoder_class = _ENCODERS[description["encoder"]].import_class()
        encoder = encoder_class(**description["encoder_parameters"])
        encoder.check_settings()
        predictor = SequencePredictor(encoder=encoder, **fields)
        feature_count = len(encoder.get_feature_names_out())
    else:
        fields |= {name: description[name] for name in _TEXT_FIELDS}
        fields |= {name: arrays[key] for name, key in _ARRAY_FIELDS.items()}
        for group, group_type in _ARRAY_GROUPS.items():
            if members := _select_group(arrays, f"{group}."):
                fields[group] = group_type(**members)
        predictor = _SIGNATURE_TYPES[description["outcome"]](**fields)
        feature_count = len(predictor.features)
    # Arrays that do not fit the description fail here, and not in the middle of a prediction.
    calibration(predictor.apply_model(np.zeros((1, feature_count))))
    return predictor
