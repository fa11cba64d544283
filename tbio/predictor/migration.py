"""Upgrading a stored model of format 1 in memory, from the files of its run if they exist."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import chi2

from tbio.data.cells import parse_numbers
from tbio.data.expression import Floats
from tbio.io.delimited import read_text_table
from tbio.predictor.drift import DriftReference
from tbio.predictor.training_record import TrainingRecord, hash_ids

_SIMULATION_TITLE = re.compile(
    rb"<title>[^<]*(Gene signature in simulated data|Driver genes in simulated sequences)"
)
# Without class means the one centroid is the overall mean. A separable class of 10% of the samples
# lies 3 deviations from it.
_POOLED_DISTANCE_QUANTILE = 3.0
# Held-out samples lie farther from their class mean than the samples that selected the features.
_HELD_OUT_VARIANCE, _HELD_OUT_EFFECT = 1.2, 0.6
_SMALL_COHORT_SIZE = 10  # at which selection halves the features' variance
_DEFAULT_SVM = {"kernel": "rbf", "scale": True}


def migrate_format_1(
    description: dict[str, Any], arrays: dict[str, NDArray[Any]], model_directory: Path
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the description and the arrays with the entries that format 2 added."""
    directory = model_directory.resolve()
    run_directory = directory.parent if directory.name == "model" else directory
    report = run_directory / "report.html"
    is_simulated = report.is_file() and bool(_SIMULATION_TITLE.search(report.read_bytes()))
    description = description | {"simulated": is_simulated, "outcome": "classes"}
    if description["input"] != "expression":
        return description, arrays

    classes = [str(name) for name in description["classes"]]
    features = pd.Index(description["features"])
    if description["tissues"] is not None:
        features += "|" + pd.Index(description["tissues"])
    signature = _read_run_table(
        run_directory / "signature.tsv", ["feature", "gene", "highest_in", "log2_difference"]
    ).reindex(features)
    truth = _read_run_table(run_directory / "predictions.tsv", ["id", "truth"])["truth"]
    truth = truth[truth.isin(classes)]
    class_indices = pd.Index(classes).get_indexer(pd.Index(truth)).astype(np.int64)
    record = TrainingRecord(hash_ids(truth.index), class_indices, np.zeros((0, 0), np.uint8))
    signs = np.where(signature["highest_in"] == classes[-1], 1, -1)
    differences = signs * np.asarray(parse_numbers(signature["log2_difference"]), dtype=float)
    class_sizes = np.bincount(class_indices, minlength=len(classes)).astype(float)
    means, deviations = arrays["means"], arrays["deviations"]
    if len(classes) == 2 and class_sizes.all() and np.isfinite(differences).all():
        reference = _build_reference(means, deviations, np.outer([0, 1], differences), class_sizes)
    elif (
        description["model"] == "svm" and _DEFAULT_SVM.items() <= description["parameters"].items()
    ):
        standardized_means, sizes = _estimate_classes(arrays, len(classes))
        reference = _build_reference(means, deviations, standardized_means * deviations, sizes)
    else:
        reference = _build_reference(means, deviations, means[None], np.ones(1))
    names = zip(signature["gene"], description["features"], strict=True)
    description |= {
        "genes": [feature if pd.isna(gene) else gene for gene, feature in names],
        "highest_in": [None if pd.isna(name) else name for name in signature["highest_in"]],
        "target_depth": None,
        "requires_rescaling": False,
        "background_features": [],
        "background_tissues": [],
    }
    arrays = arrays | {"reference_counts": np.zeros(0)}
    for prefix, part in (("drift", reference), ("training", record)):
        arrays = arrays | {f"{prefix}.{name}": array for name, array in asdict(part).items()}
    return description, arrays


def _estimate_classes(arrays: dict[str, NDArray[Any]], class_count: int) -> tuple[Floats, Floats]:
    """Estimate the standardised class means and the class sizes from an SVM's support vectors.

    Under a radial kernel, these are about half of the training samples.
    """
    vectors, weights = arrays["model.support_vectors"], arrays["model.weights"]
    # A vector's weight is positive in a pair of classes if it belongs to the later one.
    pairs = np.abs(weights).argmax(0)
    is_later = weights[pairs, np.arange(len(vectors))] > 0
    classes = np.array(np.triu_indices(class_count, 1))[is_later.astype(np.intp), pairs]
    class_means = pd.DataFrame(vectors).groupby(classes).mean().to_numpy(float)
    # The mixture of the class means is the overall mean, which is 0.
    system = np.vstack([class_means.T, np.ones(len(class_means))])
    fractions = np.linalg.lstsq(system, np.eye(len(system))[-1])[0].clip(min=1 / len(vectors))
    return class_means, len(vectors) * fractions / fractions.sum()


def _build_reference(
    means: Floats, deviations: Floats, class_means: Floats, class_sizes: Floats
) -> DriftReference:
    """Only the differences between ``class_means`` count, since their mixture is ``means``."""
    effects = class_means - np.average(class_means, axis=0, weights=class_sizes)
    between = np.average(effects**2, axis=0, weights=class_sizes)
    explained = (between / np.where(deviations > 0, deviations, 1) ** 2).clip(max=1).mean()
    variance = _HELD_OUT_VARIANCE - _HELD_OUT_EFFECT * explained
    variance *= 1 + _SMALL_COHORT_SIZE / class_sizes.sum()
    quantile = np.sqrt(variance * chi2.ppf(0.95, len(means)) / len(means))
    quantiles = np.array([quantile if len(class_sizes) > 1 else _POOLED_DISTANCE_QUANTILE, 0])
    block_sizes = np.array([len(means), 0], dtype=np.int64)
    return DriftReference(means + effects, deviations, class_sizes, block_sizes, quantiles)


def _read_run_table(path: Path, columns: list[str]) -> pd.DataFrame:
    """Read ``columns``, indexed by the first, without the formula guard. Empty if absent."""
    table = read_text_table(path, columns) if path.is_file() else None
    if table is None or not set(columns) <= set(table.columns):
        table = pd.DataFrame(columns=columns, dtype="str")
    table = table[columns].replace(r"^'(?=[=+\-@])", "", regex=True)
    return table.drop_duplicates(columns[0]).set_index(columns[0])
