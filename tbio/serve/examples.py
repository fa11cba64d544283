"""The inputs that a model expects: their ranges, a template and a synthetic example."""

import io

import numpy as np
import pandas as pd

from tbio.data.expression import Floats
from tbio.io.tables import write_table
from tbio.predictor.base import Predictor
from tbio.predictor.signature import SignaturePredictor

# The mean of fewer training samples would be too close to one patient's values.
_MIN_GROUP_SIZE = 5
_RANGE_DEVIATIONS = 2
_EXAMPLE_LENGTH = 600


def build_feature_table(predictor: SignaturePredictor) -> pd.DataFrame:
    """Return each signature feature's gene and typical training range, on the input's scale."""
    means, deviations = (
        moment[: len(predictor.features)] for moment in predictor.drift.compute_moments()
    )
    low, high = (
        _convert_to_input_scale(predictor, means + sign * _RANGE_DEVIATIONS * deviations)
        for sign in (-1, 1)
    )
    columns = {"Feature": predictor.features, "Gene": predictor.genes}
    if predictor.tissues is not None:
        columns["Tissue"] = predictor.tissues
    number_format = ",.0f" if predictor.scale == "counts" else ",.2f"
    ranges = [f"{a:{number_format}} to {b:{number_format}}" for a, b in zip(low, high, strict=True)]
    return pd.DataFrame({**columns, "Typical training range": ranges})


def build_input_files(predictor: Predictor) -> dict[str, str]:
    """Return the texts of a template and of a synthetic example, by their file names."""
    if not isinstance(predictor, SignaturePredictor):
        bases = np.random.default_rng(0).choice(list("ACGT"), (2, _EXAMPLE_LENGTH))
        records = [f">random_{index}\n{''.join(row)}\n" for index, row in enumerate(bases, 1)]
        return {"template.fasta": ">gene_1\n\n>gene_2\n\n", "example.fasta": "".join(records)}
    example = _build_example(predictor)
    blank = example * np.nan
    return {
        "template.tsv": _format_table(predictor, blank, "sample"),
        "example.tsv": _format_table(predictor, example, "synthetic"),
    }


def _build_example(predictor: SignaturePredictor) -> pd.DataFrame:
    """Return the mean of each training group, indexed by its number and tissue."""
    drift = predictor.drift
    centroids = drift.centroids[drift.group_sizes >= _MIN_GROUP_SIZE]
    if not len(centroids):
        centroids = drift.compute_moments()[0][None]
    features = predictor.features + predictor.background_features
    values = _convert_to_input_scale(predictor, centroids)
    tissues = [""] * len(features)
    if predictor.tissues is not None:
        tissues = predictor.tissues + predictor.background_tissues
    columns = pd.MultiIndex.from_arrays([tissues, features])
    table = pd.DataFrame(values, range(1, len(values) + 1), columns)
    example = pd.DataFrame(table.loc[:, ~columns.duplicated()].stack(0))
    # The model ignores a feature in the other tissues, so any plausible value will do there.
    example = example.fillna(example.mean())
    if predictor.needs_library:
        counts = predictor.library_fractions * _get_depth(predictor)
        example = example.reindex(columns=predictor.measured)
        example = example.fillna(pd.Series(counts, predictor.measured))
        # At the training depth, the signature's counts are used without rescaling.
        others = example.columns.difference(pd.Index(predictor.features))
        total = example[others].sum(axis=1)
        excess = example.sum(axis=1) - _get_depth(predictor)
        example[others] = example[others].mul((1 - excess / total).clip(lower=0), axis=0)
    else:
        example = example[list(dict.fromkeys(predictor.features))]
    return example.round(0 if predictor.scale == "counts" else 3)


def _format_table(predictor: SignaturePredictor, values: pd.DataFrame, prefix: str) -> str:
    numbers, tissues = (values.index.get_level_values(level) for level in (0, 1))
    ids = pd.Index([f"{prefix}_{number}" for number in numbers])
    if predictor.tissues is None:
        table = values.set_axis(ids).T.reset_index(names="feature")
    else:
        layout = {
            "sample": ids + "_" + tissues,
            predictor.columns.get("patient", "patient"): ids,
            predictor.columns.get("tissue", "tissue"): tissues,
        }
        table = pd.concat([pd.DataFrame(layout), values.reset_index(drop=True)], axis=1)
    write_table(table, text := io.StringIO())
    return text.getvalue()


def _convert_to_input_scale(predictor: SignaturePredictor, values: Floats) -> Floats:
    """Invert `to_log_scale`."""
    if predictor.scale == "log":
        return values
    factor = _get_depth(predictor) / 1e6 if predictor.scale == "counts" else 1
    return np.asarray((np.exp2(values) * factor - 1).clip(min=0))


def _get_depth(predictor: SignaturePredictor) -> float:
    """A model without a ``target_depth`` works in counts per million."""
    return predictor.target_depth or 1e6
