"""Dagging (Ting and Witten 1997) over linear SVMs, with the defaults of Weka."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_consistent_length
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.splits import assign_folds, build_fold_masks, expand_masks
from tbio.errors import InputError
from tbio.estimator import RandomState, draw_seed
from tbio.execution.device import use_full_precision
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.moments import center_columns
from tbio.kernels.svm.class_pairs import compute_pair_bounds, list_class_pairs
from tbio.kernels.svm.dual import NotConvergedError
from tbio.kernels.svm.linear import solve_linear_prefixes
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import ClassWeight, pack_folds
from tbio.models.svm_tasks import SVMWorkload, group_training_pairs

_ROWS_PER_BLOCK = 512
_PRIOR_VOTES = 0.5


@dataclass(frozen=True)
class SVMEnsemble:
    """One SVM for each chunk, pair of classes and size, in the units of the raw features."""

    means: Tensor  # [chunks, 1, features]
    coefficients: Tensor  # [chunks, pairs, sizes, features]
    intercepts: Tensor  # [chunks, pairs, sizes]

    def compute_decisions(self, x: Tensor) -> Tensor:
        """``[chunks, pairs, sizes, rows]``, positive for the later class of a pair."""
        centred = center_columns(x, self.means).to(self.coefficients.dtype)
        products = self.coefficients.flatten(1, 2) @ centred.mT
        return products.view(*self.intercepts.shape, -1).add_(self.intercepts[..., None])

    def compute_scores(self, x: Tensor, n_classes: int) -> Tensor:
        """The log of each class's votes, ``[sizes, rows, classes]``."""
        parts = [self.compute_decisions(part).gt_(0).sum(0) for part in x.split(_ROWS_PER_BLOCK)]
        positive_votes = torch.cat(parts, -1).permute(1, 2, 0).double()
        identity = torch.eye(n_classes, dtype=positive_votes.dtype, device=positive_votes.device)
        negative, positive = identity[list_class_pairs(n_classes, positive_votes.device)]
        votes: Tensor = positive_votes @ positive + (len(self.means) - positive_votes) @ negative
        return votes.add_(_PRIOR_VOTES).log_()


class Dagging(Classifier):
    """Majority vote of linear SVMs, each trained on a disjoint, stratified chunk of the rows.

    Each SVM scales the features to [0, 1] by its own rows. A tied vote goes to the first class, and
    ``predict_proba`` is the fraction of the votes.

    Parameters
    ----------
    n_chunks : int, default=10
        Number of SVMs. It is limited to the size of the smallest class.
    C : float, default=1.0
        Cost of a margin violation.
    tol : float, default=1e-3
        Largest accepted violation of the optimality conditions.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
    random_state : int, RandomState or None, default=0
        Seed of the assignment of rows to chunks.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Class labels.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.arange(20.0).reshape(-1, 1), np.repeat([0, 1], 10)
    >>> tbio.Dagging(n_chunks=2).fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_chunks: int = 10,
        *,
        C: float = 1.0,
        tol: float = 1e-3,
        class_weight: ClassWeight = None,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.n_chunks = n_chunks
        self.C = C
        self.tol = tol
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device

    def check_settings(self) -> None:
        self._require_count("n_chunks", 1)
        self._require_positive("C")
        self._require_positive("tol")
        self._require_class_weight()

    def describe(self) -> str:
        weights = ", classes weighted" if self.class_weight else ""
        return f"Dagging (a vote of up to {self.n_chunks} linear SVMs, C = {self.C:g}{weights})"

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        chunks = self._draw_chunk_masks(data, batch.train)

        def score_task(folds: slice) -> list[Tensor]:
            ensembles = self._train_ensembles(data, batch, chunks, folds, self._dtype)
            tests = zip(batch.test[folds], batch.columns[folds, : batch.sizes[-1]], strict=True)
            return [
                ensemble.compute_scores(data.x[test.nonzero(), columns], data.n_classes).cpu()
                for ensemble, (test, columns) in zip(ensembles, tests, strict=True)
            ]

        workload = SVMWorkload.from_batch(data, _build_chunk_batch(batch, chunks), self._dtype)
        runtime, tasks = workload.partition_linear(runtime, len(chunks))
        return [scores for task in runtime.map(score_task, tasks) for scores in task]

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float32 if self.tol >= 1e-3 * max(self.C, 1) else torch.float64

    def _draw_chunk_masks(self, data: Dataset, train: Tensor) -> list[Tensor]:
        """Return the row masks of the chunks of each training mask."""
        seed, outcome, masks = draw_seed(self.random_state), data.outcome.to("cpu"), []
        for mask in train:
            count = min(
                self.n_chunks, int(outcome.values[mask].unique(return_counts=True)[1].min())
            )
            rows = np.flatnonzero(mask)
            chunk_of_row = assign_folds(outcome[mask], rows, count, np.random.default_rng(seed))
            masks.append(expand_masks(build_fold_masks(chunk_of_row), mask))
        return masks

    def _train_ensembles(
        self,
        data: Dataset,
        batch: FoldBatch,
        chunks: list[Tensor],
        folds: slice,
        dtype: torch.dtype,
    ) -> Iterator[SVMEnsemble]:
        counts, every_chunk = [len(part) for part in chunks], _build_chunk_batch(batch, chunks)
        chunk_range = slice(sum(counts[: folds.start]), sum(counts[: folds.stop]))
        packed = pack_folds(
            data, every_chunk, chunk_range, self.class_weight, scale=False, for_gram=True
        )
        spans = packed.x.amax(1, keepdim=True) - packed.x.amin(1, keepdim=True)
        factors = spans.reciprocal_().nan_to_num_(posinf=0.0)
        bounds = compute_pair_bounds(packed.y, (self.C * packed.weights).to(dtype), data.n_classes)
        x = packed.x.mul_(factors).to(dtype)
        groups = group_training_pairs(data, every_chunk.train)
        try:
            _, slopes, intercepts = solve_linear_prefixes(x, *bounds, batch.sizes, self.tol, groups)
        except NotConvergedError:
            raise InputError("Dagging's SVMs did not converge. Lower C or raise tol.") from None
        parts = packed.means, slopes, factors[:, None].to(dtype), intercepts
        by_fold = zip(*(part.split(counts[folds]) for part in parts), strict=True)
        # New tensors, since a product is rounded by where in memory its operands start.
        return (SVMEnsemble(means, w * scaling, b) for means, w, scaling, b in by_fold)

    def fit_dataset(self, data: Dataset, runtime: Runtime, chunks: Tensor | None = None) -> None:
        batch = FoldBatch.from_all_rows(data)
        masks = self._draw_chunk_masks(data, batch.train) if chunks is None else [chunks]
        (ensemble,) = self._train_ensembles(data, batch, masks, slice(0, 1), torch.float64)
        self.state_ = build_state(**vars(ensemble), n_classes=data.y.new_tensor(data.n_classes))

    def fit(self, X: ArrayLike, y: ArrayLike, chunks: ArrayLike | None = None) -> Self:
        """Fit one linear SVM per chunk and pair of classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.
        y : array-like of shape (n_samples,)
            Class labels.
        chunks : array-like of shape (n_samples,), default=None
            Chunk label of each row. None draws a random stratified partition.

        Returns
        -------
        self
            The fitted estimator.
        """
        if chunks is None:
            return super().fit(X, y)
        check_consistent_length(y, chunks)
        masks = build_fold_masks(pd.factorize(np.asarray(chunks), sort=True)[0])
        return self._fit_labels(X, y, chunks=masks)

    def _load_ensemble(self, device: torch.device) -> SVMEnsemble:
        return SVMEnsemble(*(self.state_[field.name].to(device) for field in fields(SVMEnsemble)))

    def _compute_scores(self, x: Tensor) -> Tensor:
        return self._load_ensemble(x.device).compute_scores(x, int(self.state_["n_classes"]))[0]

    @use_full_precision()
    def pair_decisions(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the decision value of every SVM.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_chunks, n_class_pairs)
            Positive for the later class of a pair.
        """
        x = self._validate_rows(X)
        decisions = self._load_ensemble(x.device).compute_decisions(x)[:, :, 0]
        return decisions.permute(2, 0, 1).cpu().numpy()

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        votes = (np.exp(self._predict_scores(X)) - _PRIOR_VOTES).round()
        return np.asarray(votes / votes.sum(1, keepdims=True))


def _build_chunk_batch(batch: FoldBatch, chunks: list[Tensor]) -> FoldBatch:
    """Return a batch with a fold for each of the row masks ``chunks`` of each fold of ``batch``."""
    masks, counts = torch.cat(chunks), torch.tensor([len(part) for part in chunks], device="cpu")
    columns = batch.columns[:, : batch.sizes[-1]].repeat_interleave(counts, 0)
    return FoldBatch(masks, masks & False, columns, batch.sizes)
