"""Perceptrons with ReLU layers, one for each fold, trained as one batch with Adam.

Activations are ``[folds, units, rows]``. The gradients are written out, since for networks this
small autograd's bookkeeping would cost more than the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from math import ceil, sqrt

import torch
from torch import Tensor
from torch.optim.adam import adam

Layer = tuple[Tensor, Tensor]  # weights [folds, out, in] and biases [folds, out, 1]

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_MAX_EPOCHS_PER_CHECK, _MAX_SNAPSHOT_VALUES = 10, 1 << 23


@dataclass(frozen=True)
class TrainingSchedule:
    """How to train. With ``patience=None`` every epoch runs, and the last one is kept."""

    hidden: Sequence[int]
    alpha: float
    learning_rate: float
    batch_size: int
    epochs: int
    patience: int | None
    tolerance: float


def compute_activations(layers: Sequence[Layer], x: Tensor) -> list[Tensor]:
    """Return the input ``x[folds, rows, features]`` and each layer's output, the logits last."""
    outputs = [x.mT]
    for depth, (weights, biases) in enumerate(layers, 1):
        summed = torch.baddbmm(biases, weights, outputs[-1])
        outputs.append(summed.relu_() if depth < len(layers) else summed)
    return outputs


def train_networks(
    x: Tensor, targets: Tensor, n_validation: int, schedule: TrainingSchedule, seed: int
) -> tuple[list[Layer], Tensor]:
    """Minimise the cross-entropy to ``targets[folds, classes, n]``: one-hot, times row weights.

    The first ``n_validation`` rows of ``x[folds, n, features]`` are held out. A fold stops when its
    validation loss (without such rows, its training loss) stops improving, and keeps its best
    epoch. Returns the layers, and the training and monitored losses as ``[epochs, 2, folds]``.
    """
    trainer, patience = _Trainer(x, targets, n_validation, schedule, seed), schedule.patience
    max_epochs = min(_MAX_SNAPSHOT_VALUES // len(trainer.values) + 1, _MAX_EPOCHS_PER_CHECK)
    # Each fold's best values so far, then the values after each epoch since the last check.
    snapshots = x.new_zeros(1 + max_epochs, len(trainer.values))
    folds = torch.arange(len(x), device=x.device)
    losses = torch.empty(0, 2, len(x), dtype=x.dtype, device="cpu")
    best_loss, stalled = losses.new_full((len(x),), torch.inf), losses.new_zeros(len(x))
    # Training cannot end before every fold has stalled, so the losses are read only when it may.
    while epochs := min(
        schedule.epochs - len(losses), (patience or max_epochs) - int(stalled.min()), max_epochs
    ):
        losses = torch.cat([losses, trainer.run_epochs(snapshots[1 : 1 + epochs])])
        if patience is None:
            continue
        best_index = torch.zeros_like(stalled, dtype=torch.long)
        for index, loss in enumerate(losses[-epochs:, 1], 1):
            running = stalled < patience
            best_index[running & (loss < best_loss)] = index
            stalled = (stalled + 1) * ~(running & (loss < best_loss - schedule.tolerance))
            best_loss = best_loss.minimum(loss)
        best_index = best_index.to(x.device)
        for part in chain.from_iterable(trainer.view_layers(snapshots)):
            part[0] = part[best_index, folds]
    return trainer.view_layers(trainer.values if patience is None else snapshots[0]), losses


class _Trainer:
    """The layers are views of the flat tensor ``values``, so that one call updates them all."""

    def __init__(
        self, x: Tensor, targets: Tensor, n_validation: int, schedule: TrainingSchedule, seed: int
    ) -> None:
        self._x, self._targets, self._n_validation = x, targets, n_validation
        self._schedule, self._step = schedule, 0
        self._device_step = x.new_zeros((), dtype=torch.float32)
        self._generator = torch.Generator("cpu").manual_seed(seed)
        widths = pairwise([x.shape[2], *schedule.hidden, targets.shape[1]])
        self._shapes = [(out, width) for into, out in widths for width in (into, 1)]
        # Glorot's uniform draws, the same for every fold and on every device. The last layer is 0,
        # so that a network that stops early is not mostly its random start.
        parts = [torch.zeros(shape, dtype=x.dtype, device="cpu") for shape in self._shapes]
        for weights, biases in zip(parts[:-2:2], parts[1::2], strict=False):
            bound = sqrt(6 / sum(weights.shape))
            for part in weights, biases:
                part.uniform_(-bound, bound, generator=self._generator)
        self.values = torch.cat([part.flatten().repeat(len(x)) for part in parts]).to(x.device)
        self._gradient, self._mean, self._square = x.new_zeros(3, len(self.values))
        self._layers, self._gradients = map(self.view_layers, (self.values, self._gradient))

    def view_layers(self, flat: Tensor) -> list[Layer]:
        """Return ``flat[..., values]`` as layers with the same leading axes."""
        parts = flat.split([len(self._x) * out * width for out, width in self._shapes], -1)
        pairs = zip(parts, self._shapes, strict=True)
        views = [part.unflatten(-1, (-1, *shape)) for part, shape in pairs]
        return list(zip(views[::2], views[1::2], strict=True))

    def run_epochs(self, snapshots: Tensor) -> Tensor:
        """Fill each row of ``snapshots`` with ``values`` after an epoch, and return the losses."""
        x, n_validation = self._x, self._n_validation
        n_trained = x.shape[1] - n_validation
        n_batches = ceil(n_trained / self._schedule.batch_size)
        shuffle = partial(torch.randperm, n_trained, generator=self._generator, device="cpu")
        orders = torch.stack([shuffle() + n_validation for _ in range(len(snapshots))]).to(x.device)
        targets = self._targets[:, :, orders].movedim(2, 0)
        row_weights, logits, validation_logits = targets.sum(2, keepdim=True), [], []
        for snapshot, *epoch in zip(snapshots, orders, targets, row_weights, strict=True):
            batches = zip(*(part.tensor_split(n_batches, -1) for part in epoch), strict=True)
            logits += [self._take_step(*batch) for batch in batches]
            snapshot.copy_(self.values)
            if n_validation:
                validation_logits.append(compute_activations(self._layers, x[:, :n_validation])[-1])
        by_epoch = torch.cat(logits, 2).unflatten(2, orders.shape).movedim(2, 0)
        monitored = training = _compute_loss(by_epoch, targets)
        if n_validation:
            validation_targets = self._targets[:, :, :n_validation]
            monitored = _compute_loss(torch.stack(validation_logits), validation_targets)
        return torch.stack([training, monitored], 1).cpu()

    def _take_step(self, rows: Tensor, targets: Tensor, row_weights: Tensor) -> Tensor:
        """Descend the mean loss of ``rows``, with ``alpha * |weights|^2 / 2`` in its sum.

        Returns their logits before the step.
        """
        outputs = compute_activations(self._layers, self._x.index_select(1, rows))
        error = torch.addcmul(targets, outputs[-1].softmax(1), row_weights, value=-1)
        error, decay = error.div_(-len(rows)), self._schedule.alpha / len(rows)
        for depth in reversed(range(len(self._layers))):
            weights, below = self._layers[depth][0], outputs[depth]
            torch.baddbmm(weights, error, below.mT, beta=decay, out=self._gradients[depth][0])
            torch.sum(error, 2, keepdim=True, out=self._gradients[depth][1])
            if depth:
                error = torch.ops.aten.threshold_backward(weights.mT.bmm(error), below, 0)
        # As in scikit-learn, epsilon is added before the bias correction.
        self._step += 1
        epsilon = _EPSILON / sqrt(1 - _BETA2**self._step)
        # The class `torch.optim.Adam` would import PyTorch's compiler, which takes seconds.
        adam(
            [self.values], [self._gradient], [self._mean], [self._square], [], [self._device_step],
            fused=True, lr=self._schedule.learning_rate, beta1=_BETA1, beta2=_BETA2,
            weight_decay=0.0, eps=epsilon, amsgrad=False, maximize=False,
        )  # fmt: skip
        return outputs[-1]


def _compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the weighted mean cross-entropy ``[...]`` of ``logits[..., classes, rows]``."""
    return -(logits.log_softmax(-2) * targets).sum((-2, -1)) / targets.sum((-2, -1))
