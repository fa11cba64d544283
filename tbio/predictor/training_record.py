"""Hashes of a predictor's training samples, by which a validation recognises them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.expression import Floats
from tbio.io.headings import SAMPLE_ACCESSION
from tbio.predictor.drift import DriftReference

_FINGERPRINT_BITS = 256
_MAX_HAMMING_DISTANCE = 20  # expected at a correlation of 0.97
_MIN_FINGERPRINT_FEATURES = 20
_MIN_CLASS_AGREEMENT = 0.9
_ROUNDING_TOLERANCE = 0.01  # in standard deviations


@dataclass(frozen=True)
class TrainingRecord:
    """One entry for each training row. It holds no id and no expression value."""

    id_hashes: NDArray[np.int64]
    class_indices: NDArray[np.int64]  # or, for other outcomes, `hash_outcomes`
    fingerprints: NDArray[np.uint8]  # from `compute_fingerprints`; empty for a model of format 1

    def match_values(self, values: Floats, reference: DriftReference) -> NDArray[np.bool_]:
        """Return which rows have the values of a training row, up to rounding and an offset."""
        known = np.unpackbits(self.fingerprints[self.fingerprints.any(1)], axis=1) * 2.0 - 1
        if not known.size:
            return np.zeros(len(values), dtype=bool)
        signs = np.unpackbits(compute_fingerprints(values, reference), axis=1) * 2.0 - 1
        distances = (_FINGERPRINT_BITS - signs @ known.T) / 2
        return np.asarray(distances.min(1) <= _MAX_HAMMING_DISTANCE)

    def match_ids(
        self,
        ids: pd.Index,
        class_indices: NDArray[np.intp],
        values: Floats,
        reference: DriftReference,
    ) -> NDArray[np.bool_]:
        """Return which rows have the id and class of a training row, as a remeasured sample has.

        Ids such as S001 recur by coincidence. That shows in different classes or, if all training
        ids recur, in different feature means.
        """
        texts = ids.astype(str)
        by_hash = pd.Series(self.class_indices, self.id_hashes).groupby(level=0).first()
        training_classes = by_hash.reindex(hash_ids(texts)).to_numpy()
        is_shared = ~np.isnan(training_classes) & (class_indices >= 0)
        if isinstance(ids, pd.RangeIndex) or not is_shared.any():
            return np.zeros(len(ids), dtype=bool)
        is_same = (training_classes == class_indices)[is_shared].mean() >= _MIN_CLASS_AGREEMENT
        if is_shared.sum() == len(by_hash) and not texts.str.match(SAMPLE_ACCESSION).any():
            shifts = pd.DataFrame(values[is_shared]).mean() - reference.compute_moments()[0]
            is_same &= (shifts.abs() / reference.scales).median() < _ROUNDING_TOLERANCE
        return np.asarray(is_shared & is_same)


def hash_ids(ids: Iterable[object]) -> NDArray[np.int64]:
    digests = b"".join(hashlib.sha256(str(name).encode()).digest()[:8] for name in ids)
    return np.frombuffer(digests, dtype="<i8").astype(np.int64)


def hash_outcomes(values: Floats) -> NDArray[np.int64]:
    """Return a non-negative code for each time or continuous value, which stands for its class."""
    return hash_ids(f"{value:.4g}" for value in values) & 0xFF


def compute_fingerprints(values: Floats, reference: DriftReference) -> NDArray[np.uint8]:
    """Return each row's SimHash (Charikar 2002): the signs of fixed random projections, packed.

    A row with too few values for a specific hash gets all zeros, which matches nothing.
    """
    differences = pd.DataFrame(values - reference.compute_moments()[0])
    centered = differences.sub(differences.median(axis=1), axis=0).div(reference.scales)
    # Unlike a NumPy generator's stream, SHAKE's output is fixed across library versions.
    stream = hashlib.shake_256(b"tbio fingerprint").digest(values.shape[1] * _FINGERPRINT_BITS)
    projections = np.frombuffer(stream, dtype=np.uint8).reshape(-1, _FINGERPRINT_BITS) - 127.5
    bits = centered.fillna(0).to_numpy() @ projections > 0
    bits[centered.count(axis=1).to_numpy() < _MIN_FINGERPRINT_FEATURES] = False
    return np.packbits(bits, axis=1)
