"""The paper's selection: partitions, Cramér's V, mRMR and IFS with Dagging."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log10

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import Indices, assign_folds, build_fold_masks
from tbio.errors import InputError
from tbio.estimator import create_nested_executor
from tbio.evaluation.ifs import score_prefixes
from tbio.execution.runtime import Runtime
from tbio.kernels.sparse import SparseRows
from tbio.kernels.statistics.information import DiscreteVariables, compute_cramers_v
from tbio.kernels.statistics.mrmr import rank_by_mrmr
from tbio.models.base import Classifier
from tbio.settings.prioritize import TermSelection
from tbio.studies.prioritize.annotated_network import AnnotatedNetwork

INTEGER = "integer"
_RANKING_COLUMNS = ["score", "relevance", "maxrel_rank", "cramers_v"]


def partition_genes(selection: TermSelection, y: Indices, seed: int) -> list[Indices]:
    """Return each partition's genes: all with a ``y`` of 1, and a part of those with 0."""
    known, others = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    if selection.partitions == "auto":
        count = max(1, round(len(others) / (selection.ratio * len(known))))
        used_count = min(count, selection.max_partitions)
    else:
        count = used_count = selection.partitions
    if len(others) < 2 * count:
        raise InputError(f"{len(others):,} other genes are too few for `partitions={count}`.")
    parts = np.array_split(np.random.default_rng(seed).permutation(others), count)
    return [np.union1d(known, part) for part in parts[:used_count]]


def _list_sizes(max_size: int, growth: float) -> list[int]:
    """Return sizes up to ``max_size`` that are a factor of ``growth`` apart; all if that is 1."""
    if growth <= 1 + 1 / max_size:
        return list(range(1, max_size + 1))
    steps = range(int(np.log(max_size) / np.log(growth)) + 1)
    return sorted({round(max_size / growth**step) for step in steps})


@dataclass(frozen=True)
class Partition:
    """One partition's selection. ``ranking`` has the terms that pass the filter, by term index."""

    genes: Indices
    ranking: pd.DataFrame
    curve: pd.DataFrame

    @property
    def size(self) -> int:
        """The number of terms at the first peak in MCC, and 0 if that is no better than chance."""
        mcc = self.curve["mcc"]
        return int(mcc.index[int(mcc.argmax())]) if (mcc > 0).any() else 0


def collect_key_terms(partitions: Sequence[Partition]) -> Indices:
    """Return the union of the optimal sets, as ascending term indices."""
    return np.unique(np.concatenate([part.ranking.index[: part.size] for part in partitions]))


@dataclass(frozen=True, eq=False)
class TermSelector:
    """Selects the terms whose enrichment is associated with ``y``."""

    annotated_network: AnnotatedNetwork
    y: Indices
    settings: TermSelection
    model: Classifier
    seed: int

    @cached_property
    def states(self) -> SparseRows:
        """The nonzero bins of the enrichment scores. They use no label, so folds share them."""
        scores = self.annotated_network.enrichment.values
        if self.settings.binning == INTEGER:
            states = scores.to(torch.int16)
        else:
            states = torch.zeros_like(scores, dtype=torch.uint8)
            for p_value in np.unique(np.array(self.settings.binning, dtype=float)):
                states += scores > -log10(float(p_value))
        return self.annotated_network.enrichment.with_values(states).filter_entries(states > 0)

    @cached_property
    def _cells(self) -> tuple[Tensor, Tensor]:
        """Each entry's contingency cell, a (term, state) pair, and each term's first cell."""
        state_counts = self.states.compute_row_maxima().clamp_(min=0).int()
        starts = pad(state_counts.cumsum(0, dtype=torch.int32), (1, 0))
        return self.states.repeat_per_entry(starts[:-1] - 1).add_(self.states.values), starts

    def select_terms(self, genes: Indices, runtime: Runtime, size_growth: float) -> Partition:
        """Find the optimal terms from the labels of ``genes`` alone."""
        settings, device = self.settings, runtime.device
        rows, y = as_tensor(genes, device), as_tensor(self.y[genes], device)
        association = self._compute_association(rows, y)
        passed = ((association >= settings.min_cramers_v) & (association > 0)).nonzero()[:, 0]
        if not len(passed):
            ranking = pd.DataFrame(np.empty((0, 4)), np.empty(0, np.intp), _RANKING_COLUMNS)
            return Partition(genes, ranking, pd.DataFrame({"mcc": []}))

        states = self.states.select_rows(passed).select_columns(rows)
        executor = create_nested_executor(runtime, 1)
        variables = DiscreteVariables.from_states(states.to_dense(), y, executor)
        criterion, max_features = settings.criterion, settings.max_features
        lists = rank_by_mrmr(variables, executor, max_features, criterion, settings.pool)
        maxrel_ranks = lists.relevance.argsort(descending=True, stable=True).argsort() + 1
        columns = torch.stack([lists.scores, lists.relevance, maxrel_ranks, association[passed]], 1)
        terms, values = passed[lists.order], columns[lists.order].cpu().numpy()
        ranking = pd.DataFrame(values, terms.cpu().numpy(), _RANKING_COLUMNS)

        terms = terms[: min(max_features, settings.pool or max_features)]
        x = self.annotated_network.compute_enrichment_scores(terms, rows, runtime.to_silent())
        data = Dataset(x, ClassOutcome(y))
        n_folds = min(settings.folds, int(np.bincount(self.y[genes]).min()))
        rng = np.random.default_rng(self.seed)
        test = build_fold_masks(assign_folds(data.outcome, data.patients, n_folds, rng))
        sizes = _list_sizes(len(terms), size_growth)
        order = torch.arange(len(terms), device="cpu")
        predictions = score_prefixes(self.model, data, order, ~test, test, sizes, runtime)
        return Partition(genes, ranking, predictions.compute_curve(sizes))

    def _compute_association(self, rows: Tensor, y: Tensor) -> Tensor:
        cells, starts = self._cells
        # 0 and 1 are the labels of `rows`; 2 marks the genes outside the partition.
        labels = cells.new_full((self.states.width,), 2).index_put_((rows,), y.int())
        keys = labels.index_select(0, self.states.columns).add_(cells, alpha=3)
        counts = keys.bincount(minlength=3 * int(starts[-1])).view(-1, 3)[:, :2]
        return compute_cramers_v(counts, starts, y.bincount())
