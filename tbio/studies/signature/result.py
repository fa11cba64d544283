"""The result of `find_signature`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbio.data.containers import convert_containers
from tbio.data.gene_names import MatchedGenes
from tbio.errors import InputError
from tbio.evaluation.nested import NestedSelection, SignaturePipeline
from tbio.evaluation.published import PublishedProtocol
from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.signature import SignaturePredictor
from tbio.studies.compare.study import ComparisonResult
from tbio.studies.explain.study import Explanation
from tbio.studies.presentation import PredictionPlots, plot_result
from tbio.studies.selection.result import SelectionResult
from tbio.studies.signature.batches import BatchCheck
from tbio.studies.signature.confounders import CovariateCheck
from tbio.studies.signature.reliability import Reliability
from tbio.studies.signature.survival import SurvivalAnalysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class SignatureResult(SelectionResult, PredictionPlots):
    """The result of `find_signature`. Quote ``held_out``; see `SelectionResult` for more fields.

    Attributes
    ----------
    predictor : SignaturePredictor
        The model fitted on all samples.
    ifs : pandas.DataFrame
        The held-out and the published metrics of each signature size.
    p_value : float or None
        The permutation p-value, with ``permutations``.
    pipeline, nested, published
        The fitted ranker and model, and their predictions under each protocol.
    listed, batch, covariates : optional
        The matched ``gene_list``, and the checks of ``batches`` and ``covariates``.
    reliability : Reliability
        The selection frequencies and q-values, which ``ranking`` and ``signature`` list.
    explanation : Explanation
        The analyses of ``gene_sets``, ``network`` and survival.
    survival : SurvivalAnalysis or None
        For a survival outcome: hazard ratios, risk groups and time-dependent AUC.
    comparison : ComparisonResult or None
        The comparison with ``rankers`` and ``models``.
    """

    study = "signature"

    predictor: SignaturePredictor
    ifs: pd.DataFrame
    pipeline: SignaturePipeline
    nested: NestedSelection
    published: PublishedProtocol | None
    p_value: float | None = None
    listed: MatchedGenes | None = None
    reliability: Reliability | None = None
    batch: BatchCheck | None = None
    covariates: CovariateCheck | None = None
    explanation: Explanation = field(default_factory=Explanation)
    survival: SurvivalAnalysis | None = None
    comparison: ComparisonResult | None = None

    def predict(self, X: ArrayLike, **options: Any) -> NDArray[Any]:
        """Return the class, value or risk score of each new sample; see ``predictor``."""
        return self.predictor.predict(**convert_containers({"X": X, **options}))

    def predict_proba(self, X: ArrayLike, **options: Any) -> NDArray[np.float64]:
        """Return the probability of each of ``classes`` for each new sample."""
        if not isinstance(self.predictor, ExpressionPredictor):
            raise InputError("predict_proba needs an outcome of classes. Use predict.")
        return self.predictor.predict_proba(**convert_containers({"X": X, **options}))

    def plot_sizes(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the headline metric against the number of features."""
        return plot_result("sizes", self, ax)

    def __repr__(self) -> str:
        return f"<SignatureResult: {len(self.signature)} features, {self.format_headline()}>"
