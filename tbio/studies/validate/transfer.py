"""Matching a model's features and classes in another cohort, perhaps of another platform."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.expression import Floats, average_probes
from tbio.data.gene_names import GeneNames
from tbio.data.measured_genes import MeasuredGenes
from tbio.data.names import find_name, match_names, require_name
from tbio.errors import DataError, format_preview
from tbio.predictor.signature import SignaturePredictor


@dataclass(frozen=True)
class FeatureMatches:
    """For each feature of a signature, the new matrix's columns, and how they were found."""

    columns: list[NDArray[np.intp]]
    match_methods: list[str]  # "feature", "gene" or "missing"

    def extract_values(self, logged: Floats) -> Floats:
        """Return one column for each feature: the mean of its matches, or missing."""
        features = np.repeat(np.arange(len(self.columns)), [*map(len, self.columns)])
        return average_probes(logged[:, np.concatenate(self.columns)], features, len(self.columns))


def match_signature(
    features: list[str], genes: list[str], symbols: "pd.Series[str]", names: GeneNames
) -> FeatureMatches:
    """Find each feature by its own name, or else by its gene among the new matrix's ``symbols``."""
    measured = MeasuredGenes.from_symbols(symbols, names)
    name_indices = match_names(features, symbols.index)
    columns, methods = [], []
    for feature, gene, index in zip(features, genes, name_indices, strict=True):
        gene_columns = measured.get_features(
            measured.index.find_indices(map(str.strip, gene.split("///")))
        )
        # Platforms that number their probes reuse each other's numbers.
        has_both_symbols = gene != feature and index >= 0 and pd.notna(symbols.iloc[index])
        is_conflict = feature.isdigit() and has_both_symbols and symbols.iloc[index] != feature
        if index >= 0 and (index in gene_columns or not is_conflict):
            columns.append(np.array([index]))
            methods.append("feature")
        else:
            columns.append(gene_columns)
            methods.append("gene" if len(gene_columns) else "missing")
    if set(methods) == {"missing"}:
        raise DataError(
            f"None of the signature's genes is in the matrix: they are "
            f"{format_preview(genes, 3)}, its own {format_preview(symbols.dropna()[:3])}. Give "
            "`genes` for probes (when training too), or `names` for other ids."
        )
    return FeatureMatches(columns, methods)


def select_background(
    predictor: SignaturePredictor,
    logged: Floats,
    symbols: "pd.Series[str]",
    matches: FeatureMatches,
) -> Floats:
    """Return the background features by name, or missing values on another platform."""
    indices = np.array(match_names(predictor.background_features, symbols.index), dtype=np.intp)
    # Platforms that number their probes reuse each other's numbers.
    is_same_platform = matches.match_methods.count("gene") <= matches.match_methods.count("feature")
    return np.where((indices >= 0) & is_same_platform, logged[:, indices], np.nan)


def build_gene_table(
    predictor: SignaturePredictor,
    features: pd.Index,
    matches: FeatureMatches,
    values: NDArray[np.float64],
    highest_in: list[str | None],
) -> pd.DataFrame:
    is_usable = np.isfinite(values).sum(0) > 0
    if not is_usable.any():
        raise DataError("The signature's genes are all empty or constant in this cohort.")
    table = pd.DataFrame(
        {
            "rank": range(1, len(is_usable) + 1),
            "feature": predictor.features,
            "gene": predictor.genes,
            **({} if predictor.tissues is None else {"tissue": predictor.tissues}),
            "matched_by": np.where(is_usable, matches.match_methods, "missing"),
            "matched_to": [", ".join(features[columns]) for columns in matches.columns],
            "highest_in": pd.Series(highest_in, dtype="str").where(is_usable),
        }
    )
    return table.assign(highest_in_training=pd.Series(predictor.highest_in, dtype="str"))


def match_classes(
    labels: NDArray[Any], classes: NDArray[Any], positive: object
) -> tuple[NDArray[np.intp], list[str]]:
    """Return each label's index in the model's ``classes`` or -1, and notes on the matching."""
    names, name_indices = np.unique(labels, return_inverse=True)
    indices, notes = np.array(match_names(names, classes)), []
    if len(names) == len(classes) == 2:
        if (indices >= 0).any():
            indices[indices < 0] = 1 - indices.max()
        if positive is not None:
            positive = require_name(positive, names, f"The label has no class '{positive}'.")
            declared = np.array([int(str(name) == positive) for name in names])
            if (indices == 1 - declared).all():
                raise DataError(
                    f"The model's positive class is '{classes[1]}', but by their names "
                    f"'{positive}' is its other class. Leave `positive_label` out, or rename "
                    "the classes."
                )
            indices = declared
        notes = [
            f"Took '{name}' for the model's '{match}'."
            for name, match in zip(names, classes[indices], strict=True)
            if find_name(name, [match]) is None
        ]
    elif len(names) == 1 and len(classes) == 2 and indices[0] < 0 and positive is not None:
        require_name(positive, names, f"The label has no class '{positive}'.")
        indices, notes = np.array([1]), [f"Took '{names[0]}' for the model's '{classes[1]}'."]
    if (indices >= 0).sum() < min(len(names), 2):
        raise DataError(
            f"The model tells {format_preview(classes, 20)} apart, but the label has "
            f"{format_preview(names, 20)}. The classes must match: name them as in training"
            + f", or say which is '{classes[-1]}' with `positive_label`."
            * (len(classes) == 2)
        )
    if (indices < 0).any():
        notes.append(
            f"Left out the classes that the model lacks: {format_preview(names[indices < 0])}."
        )
    return indices[name_indices], notes
