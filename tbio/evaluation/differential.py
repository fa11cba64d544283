"""Each feature's association with the outcome, given patients, covariates and batches."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import one_hot

from tbio.data.calibration import Floats
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome, SurvivalOutcome
from tbio.data.splits import Indices
from tbio.evaluation.overrepresentation import compute_q_values
from tbio.kernels.blocks import ONE_THREAD, BlockExecutor
from tbio.kernels.linear.losses import CoxLoss
from tbio.kernels.statistics.cox import fit_cox
from tbio.kernels.statistics.moderated import (
    VarianceAnalysis,
    analyze_variance,
    center_within_groups,
    compute_group_means,
    moderate_variances,
)

_BYTES_PER_VALUE = 64
_MIN_UNITS = 3


@dataclass(frozen=True)
class DifferentialTest:
    """Values by feature, which are NaN if it was screened out or could not be tested."""

    p_values: Floats
    q_values: Floats  # Benjamini and Hochberg's
    name: str
    is_paired: bool
    patient_count: int


@dataclass(frozen=True)
class _Units:
    """The independent observations of a test, each of which is the mean of some rows."""

    rows: Tensor
    unit_of_row: Tensor
    first_rows: Tensor  # of each unit

    @classmethod
    def from_keys(cls, rows: Indices, keys: Floats | Indices, device: torch.device) -> "_Units":
        """Make a unit of the ``rows`` that have equal ``keys[all rows, ...]``."""
        _, first, units = np.unique(keys[rows], return_index=True, return_inverse=True, axis=0)
        return cls(*(torch.as_tensor(part, device=device) for part in (rows, units, rows[first])))

    def average_rows(self, values: Tensor) -> Tensor:
        if len(self.first_rows) == len(self.rows):
            return values[self.first_rows].double()
        values = values[self.rows].double()
        return compute_group_means(values, self.unit_of_row, len(self.first_rows))


def run_differential_test(
    data: Dataset,
    covariates: Floats | None = None,
    batches: Indices | None = None,
    executor: BlockExecutor = ONE_THREAD,
) -> DifferentialTest:
    """Test the features that pass screening. Rows that lack one of ``covariates`` are left out."""
    covariates = np.empty((len(data.y), 0)) if covariates is None else covariates
    batches = np.zeros(len(data.y), dtype=np.intp) if batches is None else batches
    rows = np.flatnonzero(~np.isnan(covariates).any(1))
    columns = data.build_training_set(data.all_rows_mask[0], executor).screening.columns.sort()[0]
    p_values, is_paired = np.full(data.x.shape[1], np.nan), False
    patient_count = len(np.unique(data.patients[rows]))
    if patient_count >= _MIN_UNITS and len(columns):
        deviations = covariates[rows].std(0)
        standardized = (covariates - covariates[rows].mean(0))[:, deviations > 0]
        standardized /= deviations[deviations > 0]
        nuisance = torch.as_tensor(standardized, device=data.x.device)
        p_values[columns.cpu().numpy()], is_paired = _run_moderated_test(
            data, rows, columns, nuisance, batches, executor
        )
    name = f"moderated {'F' if data.outcome.output_count > 2 else 't'} test"
    name = "moderated Cox score test" if data.outcome.kind == "survival" else name
    return DifferentialTest(p_values, compute_q_values(p_values), name, is_paired, patient_count)


def _encode_effect(data: Dataset, units: _Units, nuisance: Tensor, batches: Tensor) -> Tensor:
    """Return the regressors ``[rows, terms]`` that represent the outcome.

    For survival that is each patient's martingale residual under the Cox model of ``nuisance``,
    stratified by ``batches``. Its product with a feature is the Cox score. The linear model then
    supplies the score's variance given the outcome, which holds if that Cox model is misspecified.
    """
    outcome = data.outcome
    if isinstance(outcome, ClassOutcome):
        return one_hot(outcome.values, outcome.class_count).double()
    if not isinstance(outcome, SurvivalOutcome):
        return (outcome.values - outcome.values.mean()).double()[:, None]
    time, event, strata = (v[units.first_rows] for v in (outcome.values, outcome.events, batches))
    covariates, log_hazards = units.average_rows(nuisance), nuisance.new_zeros(len(time))
    if covariates.shape[1] and event.any():
        log_hazards = covariates @ fit_cox(covariates, time, event, strata).coefficients
    loss = CoxLoss(time, event, strata, torch.ones_like(event)[None])
    residuals = loss.compute_residuals(log_hazards[None, None])[0, 0]
    effect = nuisance.new_zeros(len(outcome))
    return effect.index_copy_(0, units.rows, residuals[units.unit_of_row])[:, None]


def _run_moderated_test(
    data: Dataset,
    rows: Indices,
    columns: Tensor,
    nuisance: Tensor,
    batches: Indices,
    executor: BlockExecutor,
) -> tuple[Floats, bool]:
    """Return the p-values, and whether the comparison is within patients.

    It is if the outcome varies more within patients than between them. Otherwise each patient is
    one observation. Either way replicates are averaged, so that none adds a degree of freedom.
    """
    device = data.x.device
    patients, groups = as_tensor(data.patients, device), as_tensor(batches, device)
    units = _Units.from_keys(rows, data.patients, device)
    effect = _encode_effect(data, units, nuisance, groups)
    cells = _Units.from_keys(rows, np.c_[data.patients, data.y.cpu().numpy()], device)
    between = units.average_rows(effect)
    within = center_within_groups(
        cells.average_rows(effect), patients[cells.first_rows], int(patients.max()) + 1
    )
    is_paired = bool(within.square().sum() > (between - between.mean(0)).square().sum())
    if is_paired or len(np.unique(np.c_[data.patients, batches][rows], axis=0)) > len(between):
        nuisance = torch.cat([nuisance, one_hot(groups)[:, 1:]], 1)
        units, groups = (cells, patients) if is_paired else (units, torch.zeros_like(groups))
    design = units.average_rows(nuisance), units.average_rows(effect)
    groups, group_count = groups[units.first_rows], int(groups.max()) + 1
    term_count = nuisance.shape[1] + effect.shape[1]
    blocks = executor.map_blocks(
        lambda block: analyze_variance(
            units.average_rows(data.x[:, columns[block]]), *design, groups, group_count
        ),
        len(columns),
        _BYTES_PER_VALUE * len(rows) * term_count,
    )
    test = moderate_variances(VarianceAnalysis(*map(torch.cat, zip(*blocks, strict=True))))
    statistics, effect_dof, total_dof = (part.cpu().numpy() for part in test)
    return special.fdtrc(effect_dof, total_dof, statistics), is_paired
