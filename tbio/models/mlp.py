"""A multilayer perceptron that trains all folds at once."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tbio.data.dataset import Dataset
from tbio.data.splits import draw_stratified_order
from tbio.errors import InputError
from tbio.estimator import RandomState, draw_seed
from tbio.execution.runtime import Curve, Runtime
from tbio.kernels.linear.mlp import Layer, TrainingSchedule, compute_activations, train_networks
from tbio.models.base import FoldBatch
from tbio.models.folds import ClassWeight, PackedFolds, pack_folds, strip_padding
from tbio.models.packed import PackedClassifier, State, map_folds

# The loss of fewer rows is too noisy to stop on.
_MIN_VALIDATION_ROWS = 20
_MAX_REPORTED_FOLDS = 20
_SECONDS_PER_WEIGHT = 3e-9  # of the first layer, for one row


class MLP(PackedClassifier):
    """Multilayer perceptron with ReLU layers, trained by Adam on standardised features.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        Number of units in each hidden layer.
    alpha : float, default=1e-4
        Strength of the L2 penalty on the weights.
    learning_rate_init : float, default=1e-3
        Learning rate of Adam.
    batch_size : int, default=200
        Maximum number of rows in a minibatch.
    max_epochs : int, default=200
        Maximum number of passes over the training rows.
    early_stopping : bool, default=True
        Whether to stop when the loss stops improving, and keep the best epoch.
    validation_fraction : float, default=0.1
        Stratified fraction of the training rows held out for early stopping. If that is under 20
        rows, the training loss is monitored instead.
    patience : int, default=10
        Number of epochs without improvement before stopping.
    tol : float, default=1e-3
        Minimum decrease of the loss that counts as an improvement.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
    random_state : int, RandomState or None, default=0
        Seed of the initial weights and the row order.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Class labels.
    loss_curve_, validation_loss_curve_ : list of float
        Training loss and monitored loss of each epoch.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.arange(20.0).reshape(-1, 1), np.repeat([0, 1], 10)
    >>> tbio.MLP(8, learning_rate_init=0.05).fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    shares_work_between_sizes = False

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        *,
        alpha: float = 1e-4,
        learning_rate_init: float = 1e-3,
        batch_size: int = 200,
        max_epochs: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        patience: int = 10,
        tol: float = 1e-3,
        class_weight: ClassWeight = None,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.tol = tol
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device

    def check_settings(self) -> None:
        is_valid = all(isinstance(width, Integral) and int(width) > 0 for width in self._widths)
        self._require("hidden_layer_sizes", is_valid, "whole numbers of at least 1")
        self._require_positive("alpha", or_else=0)
        self._require_positive("learning_rate_init")
        self._require_positive("tol", or_else=0)
        for count in ("batch_size", "max_epochs", "patience"):
            self._require_count(count, 1)
        fraction = self.validation_fraction
        within = isinstance(fraction, Real) and 0 <= fraction <= 0.5
        self._require("validation_fraction", within, "between 0 and 0.5")
        self._require_class_weight()

    @property
    def _widths(self) -> list[int]:
        widths: list[int] = np.ravel(self.hidden_layer_sizes).tolist()
        return widths

    def describe(self) -> str:
        details = [
            f"{' and '.join(map(str, self._widths)) or 'no'} hidden units",
            "stopped early" if self.early_stopping else f"{self.max_epochs} epochs",
            *["classes weighted"] * bool(self.class_weight),
        ]
        return f"a multilayer perceptron ({'; '.join(details)})"

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        seed, width = draw_seed(self.random_state), sum(self._widths)

        def score_task(task: slice) -> tuple[Tensor, Tensor]:
            """Return the scores of some folds, and their losses on the longest prefix."""
            folds, scores = pack_folds(data, batch, task, self.class_weight, scale=True), []
            for size in batch.sizes:
                layers, losses = self._train_layers(folds, size, seed)
                scores.append(_compute_log_probabilities(layers, folds.x_test[:, :, :size]))
            return torch.stack(scores, 1), losses

        seconds = _SECONDS_PER_WEIGHT * width * sum(size + width for size in batch.sizes)
        results = map_folds(score_task, batch, 8 * (batch.sizes[-1] + width), seconds, runtime)
        scores, losses = zip(*results, strict=True)
        _emit_losses(runtime, losses)
        return strip_padding(scores, batch)

    def _train_layers(self, folds: PackedFolds, size: int, seed: int) -> tuple[list[Layer], Tensor]:
        order = draw_stratified_order(folds.y, folds.is_train, seed)
        each_fold = torch.arange(len(order), device=order.device)[:, None]
        targets = (one_hot(folds.y, folds.n_classes) * folds.weights[:, :, None])[each_fold, order]
        n_validation = round(self.validation_fraction * order.shape[1]) * self.early_stopping
        patience = self.patience if self.early_stopping else None
        schedule = TrainingSchedule(
            self._widths, self.alpha, self.learning_rate_init, self.batch_size, self.max_epochs,
            patience, self.tol,
        )  # fmt: skip
        layers, losses = train_networks(
            folds.x[each_fold, order, :size].float(),
            targets.mT.float().contiguous(),
            n_validation if n_validation >= _MIN_VALIDATION_ROWS else 0,
            schedule,
            seed,
        )
        if not losses.isfinite().all():
            raise InputError("The MLP's loss is not finite. Lower learning_rate_init.")
        # Predicting in double precision keeps a row's probability the same in any batch.
        return [(weights.double(), biases.double()) for weights, biases in layers], losses

    def _fit_state(self, folds: PackedFolds, runtime: Runtime) -> State:
        seed = draw_seed(self.random_state)
        layers, losses = self._train_layers(folds, folds.x.shape[2], seed)
        _emit_losses(runtime, [losses])
        self.loss_curve_, self.validation_loss_curve_ = losses[:, :, 0].T.tolist()
        state: State = {}
        for depth, (weights, biases) in enumerate(layers):
            state |= {f"weights_{depth}": weights, f"biases_{depth}": biases}
        return state

    def _score_rows(self, state: State, x: Tensor) -> Tensor:
        depths = range(len(self._widths) + 1)
        layers = [(state[f"weights_{depth}"], state[f"biases_{depth}"]) for depth in depths]
        return _compute_log_probabilities(layers, x[None])[0]


def _compute_log_probabilities(layers: Sequence[Layer], x: Tensor) -> Tensor:
    return compute_activations(layers, x)[-1].mT.log_softmax(2)


def _emit_losses(runtime: Runtime, losses: Sequence[Tensor]) -> None:
    """Report the first folds' losses, from the tasks' ``[epochs, 2, folds]``."""
    folds = [fold for task in losses for fold in task.unbind(2)]
    for number, fold in enumerate(folds[:_MAX_REPORTED_FOLDS], 1):
        training, monitored = fold.T.tolist()
        curves = {f"training_{number}": training, f"validation_{number}": monitored}
        if monitored == training:
            curves.popitem()
        runtime.emit(Curve(f"mlp_loss/{runtime.stage_name}", range(1, len(fold) + 1), curves))
