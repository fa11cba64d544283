"""The default signature study beside the nested lasso of glmnet, skglm and scikit-survival."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import tbio
from experiments.benchmarks.inputs import SEED
from experiments.benchmarks.nested_lasso import (
    PathFitter,
    fit_coxnet_path,
    fit_outer_fold,
    fit_skglm_path,
    run_nested_glmnet,
)
from experiments.benchmarks.row import Case, Row, Timing
from experiments.benchmarks.timing import count_cores, time_cpu
from tbio.data.cohort import Cohort
from tbio.data.splits import NestedSplits, draw_nested_splits
from tbio.evaluation.nested import select_nested
from tbio.execution.runtime import Runtime
from tbio.settings.signature import SignatureSettings
from tbio.studies.preparation import build_pipeline
from tbio.studies.selection.context import prepare_context

_FACTOR_COUNT = 20
_TARGETS = {"survival": {"glmnet": 5}, "classes": {"glmnet": 2}}


@dataclass(frozen=True)
class CoexpressedInput:
    """Modules of correlated genes, two of which determine the risk."""

    size: str
    samples: int
    features: int
    kind: str

    def __str__(self) -> str:
        return f"{self.samples:,} x {self.features:,}, {self.kind}"

    def simulate_cohort(self) -> tuple[pd.DataFrame, object]:
        rng = np.random.default_rng([SEED, self.samples])
        factors = rng.normal(size=(self.samples, _FACTOR_COUNT))
        x = rng.normal(8, 1, (self.samples, self.features))
        for index, factor in enumerate(factors.T):
            module = x[:, index::_FACTOR_COUNT]
            module += np.outer(factor, rng.normal(0, 0.7, module.shape[1]))
        time = rng.exponential(np.exp(0.5 * (factors[:, 0] + factors[:, 1])))
        censoring_time = rng.exponential(0.7, self.samples)
        frame = pd.DataFrame(x, copy=False).add_prefix("G").add_prefix("S", axis=0)
        if self.kind == "classes":
            return frame, np.where(time < 0.5, "case", "control")
        return frame, tbio.Survival(np.minimum(time, censoring_time), time <= censoring_time)


def time_glmnet(cohort: Cohort, splits: NestedSplits, _answer: object) -> Timing:
    """Like the other peers, glmnet is credited with a perfect division among the cores."""
    result = run_nested_glmnet(cohort.values, cohort.outcome, splits)
    return Timing(result.cpu_seconds / count_cores(), None, count_cores() > 1)


def time_path_fitter(
    fit_path: PathFitter, cohort: Cohort, splits: NestedSplits, _answer: object
) -> Timing:
    """Extrapolate from the first outer fold, after a fit that triggers any compilation."""
    x, outcome = cohort.values, cohort.outcome
    fit_path(np.asfortranarray(x[:, :50] - x[:, :50].mean(0)), outcome, np.array([0.1, 0.01]))
    seconds, _ = time_cpu(fit_outer_fold, fit_path, x, outcome, splits, splits.outer[0])
    return Timing(seconds * len(splits.outer) / count_cores(), None, True)


def prepare_study(is_whole_study: bool, data: CoexpressedInput) -> Case:
    """Without ``is_whole_study``, time only what the peers do: the nested cross-validation."""
    X, y = data.simulate_cohort()
    run = partial(tbio.find_signature, X, y, device="cpu")
    if data.size == "large":
        return Case(run)
    settings = SignatureSettings()
    context = prepare_context(X, y, settings, Runtime.create("cpu"))
    cohort = context.cohort
    splits = draw_nested_splits(cohort.outcome, cohort.patients, 5, 1, settings.random_state)
    peers = {
        "glmnet": partial(time_glmnet, cohort, splits),
        "skglm": partial(time_path_fitter, fit_skglm_path, cohort, splits),
    }
    if data.kind == "survival":
        peers["scikit-survival"] = partial(time_path_fitter, fit_coxnet_path, cohort, splits)

    def run_nested() -> object:
        pipeline = build_pipeline(cohort, None, None, context.settings)
        return select_nested(pipeline, context.data, splits, Runtime.create("cpu"))

    return Case(run if is_whole_study else run_nested, peers)


_COMPARED_INPUTS = [
    CoexpressedInput("small", 100, 300, "survival"),
    CoexpressedInput("paper", 450, 1_500, "survival"),
    CoexpressedInput("paper", 240, 7_400, "survival"),
    CoexpressedInput("paper", 200, 20_000, "classes"),
]
ROWS = [
    *(
        Row(job, partial(prepare_study, is_whole_study), data, _TARGETS[data.kind], peer_timeout=90)
        for job, is_whole_study in (("whole study", True), ("nested folds alone", False))
        for data in _COMPARED_INPUTS
    ),
    *(
        Row(
            "whole study",
            partial(prepare_study, True),
            CoexpressedInput("large", 20_000, 2_000, kind),
            timeout=240,
        )
        for kind in _TARGETS
    ),
]
