"""STRING's combined score, recomputed from some of its evidence channels."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.cells import parse_numeric_cells
from tbio.data.names import normalize_name, require_name
from tbio.errors import InputError

# Each channel's headings in STRING's downloads, its web export and its API.
_CHANNEL_HEADINGS = {
    "neighborhood": "neighborhood(onchromosome)?|nscore",
    "fusion": "(gene)?fusion|fscore",
    "cooccurence": "(phylogenetic)?cooccurr?ence|pscore",
    "coexpression": "coexpression|ascore",
    "experiments": "experiment(s|al|allydeterminedinteraction)|escore",
    "database": "database(s|annotated)?|dscore",
    "textmining": "(automated)?textmining|tscore",
}
# The prior probability that two proteins are linked: 0.063 up to version 9, and 0.041 since.
_PRIORS = (0.041, 0.063)
_MAX_SCORE = 1000


def recombine_scores(
    table: pd.DataFrame, combined: NDArray[np.float64], excluded: Sequence[str], source: str
) -> NDArray[np.float64]:
    """Each row's score from the other channels, with the prior that explains ``combined`` best."""
    channels = {name: _normalize_channel(name) for name in table.columns}
    columns = [name for name, channel in channels.items() if channel in _CHANNEL_HEADINGS]
    if not columns:
        raise InputError(
            f"{source} has no evidence channels to leave out. Give STRING's protein.links.detailed "
            "or protein.links.full file."
        )
    available = dict.fromkeys(channels[name] for name in columns)
    excluded = [
        require_name(_normalize_channel(name), available, f"{source} has no channel '{name}'.")
        for name in excluded
    ]
    scale = _MAX_SCORE if np.nanmax(combined) > 1 else 1
    evidence = {}
    for name in columns:
        values, is_text = parse_numeric_cells(table[name])
        if is_text.any():
            raise InputError(f"{source}: the evidence channel '{name}' holds text.")
        evidence[name] = np.nan_to_num(values.astype(np.float32), copy=False) / scale
    sample_rows = slice(None, None, len(table) // 10_000 + 1)
    sample = [probabilities[sample_rows] for probabilities in evidence.values()]
    errors = [
        np.nanmean(np.abs(scale * _combine_channels(sample, prior) - combined[sample_rows]))
        for prior in _PRIORS
    ]
    dropped = [evidence.pop(name) for name in columns if channels[name] in excluded]
    recombined = _combine_channels(evidence.values(), _PRIORS[int(np.argmin(errors))]).round(3)
    recombined = np.minimum(recombined * scale, combined) * _has_evidence(evidence.values())
    return np.where(_has_evidence(dropped), recombined.round(3), combined)


def _has_evidence(evidence: Iterable[NDArray[np.float32]]) -> NDArray[np.bool_]:
    return reduce(np.logical_or, evidence, np.array(False))


def _normalize_channel(name: str) -> str:
    key = re.sub(r"_transferred$|[-_ ]", "", normalize_name(name))
    return next((c for c, pattern in _CHANNEL_HEADINGS.items() if re.fullmatch(pattern, key)), key)


def _combine_channels(evidence: Iterable[NDArray[np.float32]], prior: float) -> NDArray[np.float64]:
    """Channels count as independent, and the prior that each includes counts once."""
    complements = (((1 - probabilities) / (1 - prior)).clip(max=1) for probabilities in evidence)
    complement = reduce(np.multiply, complements, np.ones(1))
    return np.asarray(1 - complement * (1 - prior))
