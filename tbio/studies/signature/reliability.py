"""Which features can be trusted: their selection frequencies and q-values."""

from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from tbio.data.calibration import Floats
from tbio.estimator import create_nested_executor
from tbio.evaluation.differential import DifferentialTest, run_differential_test
from tbio.evaluation.stability import compute_selection_frequencies
from tbio.execution.runtime import Runtime
from tbio.rankers.base import Ranker
from tbio.rankers.listed import ListedFirst
from tbio.registry import find_method_name
from tbio.settings.signature import SignatureSettings
from tbio.studies.selection.context import SelectionContext

AUTO_HALF_SAMPLES = 100
MIN_FREQUENCY, MAX_Q_VALUE = 0.5, 0.1
# With any other ranker, the half-samples would take several times as long as the study.
_FAST_RANKERS = ("correlation", "distill", "lasso")


@dataclass(frozen=True)
class Reliability:
    """Values are in feature order. An analysis that did not run is None."""

    frequencies: Floats | None
    half_sample_count: int
    is_ranker_slow: bool  # whether ``half_samples="auto"`` skipped the frequencies
    test: DifferentialTest | None
    adjusted_for: list[str]

    def annotate_ranking(self, table: pd.DataFrame, order: Tensor) -> pd.DataFrame:
        """Add the columns to ``table``, whose rows are the features ``order``."""
        columns = {
            "selection_frequency": self.frequencies,
            "q_value": None if self.test is None else self.test.q_values,
        }
        return table.assign(
            **{name: part[order.numpy()] for name, part in columns.items() if part is not None}
        )


def assess_reliability(
    context: SelectionContext,
    settings: SignatureSettings,
    ranker: Ranker,
    size: int,
    runtime: Runtime,
) -> Reliability:
    """``size`` is the signature's, which is how many features each half-sample selects."""
    cohort, data, count = context.cohort, context.data, settings.half_samples
    is_listed = isinstance(ranker, ListedFirst)
    is_slow = count == "auto" and find_method_name("ranker", ranker) not in _FAST_RANKERS
    count = 0 if is_listed or is_slow else AUTO_HALF_SAMPLES if count == "auto" else count
    frequencies = test = covariates = None
    if count:
        frequencies = compute_selection_frequencies(
            ranker, data, size, count, context.seed, runtime
        )
    adjusted_for = ["batch"] * (cohort.batches is not None)
    if cohort.covariates is not None and data.covariates is not None:
        covariates = data.covariates.cpu().numpy()
        adjusted_for += [f"'{name}'" for name in cohort.covariates]
    if settings.q_values:
        executor = create_nested_executor(runtime, 1)
        test = run_differential_test(data, covariates, cohort.batch_codes, executor)
    return Reliability(frequencies, count, is_slow and not is_listed, test, adjusted_for)


def select_reliable_features(signature: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``signature`` that pass the limit of each of its reliability columns."""
    if "selection_frequency" in signature:
        signature = signature[signature["selection_frequency"] >= MIN_FREQUENCY]
    return signature[signature["q_value"] <= MAX_Q_VALUE] if "q_value" in signature else signature
