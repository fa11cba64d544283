"""The parallel scoring of folds, and the base class of models that are fitted on `PackedFolds`."""

from collections.abc import Callable, Sequence

from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.moments import center_columns
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import ClassWeight, PackedFolds, pack_folds, partition_folds, strip_padding

State = dict[str, Tensor]


def map_folds[Result](
    function: Callable[[slice], Result],
    batch: FoldBatch,
    row_bytes: int,
    row_seconds: float,
    runtime: Runtime,
) -> list[Result]:
    """Apply ``function`` to slices of the folds, given its memory and time for a row of one."""
    runtime = runtime.plan_workers(row_seconds * batch.train.numel())
    return runtime.map(function, partition_folds(batch, row_bytes, runtime))


class PackedClassifier(Classifier):
    """Fits many folds at once, on rows that are imputed, centred and, if ``scale``, standardised.

    A subclass implements `_score_folds`, `_fit_state` and `_score_rows`.
    """

    scale = True
    class_weight: ClassWeight = None

    def _score_folds(self, folds: PackedFolds, sizes: Sequence[int], chunk_bytes: int) -> Tensor:
        """Return the scores ``[folds, sizes, test rows, classes]``."""
        raise NotImplementedError

    def _fit_state(self, folds: PackedFolds, runtime: Runtime) -> State:
        """Fit to the one fold of ``folds``."""
        raise NotImplementedError

    def _score_rows(self, state: State, x: Tensor) -> Tensor:
        """Return the scores ``[rows, classes]`` of ``x[rows, features]``."""
        raise NotImplementedError

    def _estimate_row_cost(self, data: Dataset, sizes: Sequence[int]) -> tuple[int, float]:
        """Return the bytes and CPU seconds that `_score_folds` takes for one row of one fold."""
        return 32 * sizes[-1], 5e-8 * sizes[-1]

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        def score_task(task: slice) -> Tensor:
            folds = pack_folds(data, batch, task, self.class_weight, scale=self.scale)
            return self._score_folds(folds, batch.sizes, runtime.chunk_bytes)

        cost = self._estimate_row_cost(data, batch.sizes)
        return strip_padding(map_folds(score_task, batch, *cost, runtime), batch)

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        batch = FoldBatch.from_all_rows(data)
        folds = pack_folds(data, batch, slice(1), self.class_weight, scale=self.scale)
        state = self._fit_state(folds, runtime)
        self.state_ = build_state(means=folds.means[0], factors=folds.factors[0], **state)

    def _compute_scores(self, x: Tensor) -> Tensor:
        state = self._get_device_state(x.device)
        centred = center_columns(x, state["means"])
        return self._score_rows(state, centred * state["factors"] if self.scale else centred)
