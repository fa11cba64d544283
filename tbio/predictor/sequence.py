"""A fitted model of DNA sequences, which scores each from its own bases alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tbio.data.expression import Floats
from tbio.execution.runtime import Runtime
from tbio.predictor.drift import OK
from tbio.predictor.predictions import ClassPredictor, Prevalence, resolve_prevalence
from tbio.preprocessing.dna import Sequences, parse_sequences
from tbio.preprocessing.sequence import SequenceEncoder

_SEQUENCES_PER_CHUNK = 2000
_MIN_KNOWN_BASES = 30


@dataclass(frozen=True, repr=False, kw_only=True)
class SequencePredictor(ClassPredictor):
    """A classifier of DNA sequences.

    Attributes
    ----------
    classes : numpy.ndarray
        The two class names. The second is the positive class.
    encoder : SequenceMoments or SequenceComposition
        The transformer that computes the model's features.
    """

    input_kind = "sequence"

    encoder: SequenceEncoder

    def _compute_predictions(
        self, sequences: Sequences, *, prevalence: Prevalence = None
    ) -> tuple[pd.DataFrame, Floats]:
        calibration = self._adjust_calibration(resolve_prevalence(prevalence, self.classes))
        ids, bases = parse_sequences(sequences)
        is_ambiguous = [
            len(text) - len(text.translate(None, b"ACGT")) < max(len(text) / 2, _MIN_KNOWN_BASES)
            for text in bases
        ]
        statuses = np.where(is_ambiguous, "too_few_known_bases", OK).astype(object)
        runtime, scores = Runtime.create("cpu"), []
        for start in range(0, len(bases), _SEQUENCES_PER_CHUNK):
            x = self.encoder.encode_sequences(bases[start : start + _SEQUENCES_PER_CHUNK], runtime)
            scores.append(self.apply_model(x))
        return self._tabulate_scores(ids, np.concatenate(scores), statuses, calibration)
