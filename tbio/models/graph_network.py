"""A graph neural network that classifies genes as known or not."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tbio.kernels.sparse import SparseRows

# PyTorch Geometric calls the deprecated `torch.jit.script` on import, for layers not used here.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.nn import GCNConv

# These were chosen on the oncogenes of ONGene.
_HIDDEN = 32
_EPOCHS = 40
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 3e-3
_DROPOUT = 0.3


class _Network(nn.Module):
    """Messages carry only label-free features: a neighbour's proximity leaks the gene's label."""

    def __init__(self, n_embedded: int, n_local: int) -> None:
        super().__init__()
        self.message = nn.Linear(n_embedded, _HIDDEN)
        self.convolution = GCNConv(_HIDDEN, _HIDDEN, normalize=False)
        self.self_transform = nn.Linear(n_embedded + n_local, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, 1)

    def forward(
        self, embedded: Tensor, local: Tensor, adjacency: Tensor, dropout_mask: Tensor
    ) -> Tensor:
        received = self.convolution(self.message(embedded).tanh(), adjacency)
        hidden = (self.self_transform(local) + received).relu()
        logits: Tensor = self.output(hidden * dropout_mask)[:, 0]
        return logits


def build_mean_adjacency(edges: SparseRows) -> Tensor:
    """The sparse matrix that averages over each gene's neighbours, by edge weight."""
    return edges.with_values(edges.values / edges.repeat_per_entry(edges.sum_rows())).tensor


def train_graph_network(
    adjacency: Tensor, embedded: Tensor, local: Tensor, y: Tensor, train: Tensor, seed: int
) -> tuple[Tensor, list[float]]:
    """Train on the genes of ``train``. Returns every gene's logit, and the loss of each epoch.

    ``embedded[genes, features]`` passes along edges, and ``local[genes, features]`` does not.
    """
    device, generator = y.device, torch.Generator(y.device).manual_seed(seed)
    with device:
        network = _Network(embedded.shape[1], local.shape[1])
    local, y = torch.cat([embedded, local], 1), y[train]
    matrices = [weights for weights in network.parameters() if weights.dim() > 1]
    biases = [weights for weights in network.parameters() if weights.dim() == 1]
    for weights in matrices:
        nn.init.kaiming_uniform_(weights, a=5**0.5, generator=generator)
    for weights in biases:
        nn.init.zeros_(weights)
    nn.init.constant_(network.output.bias, float(y.mean().logit()))
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": _WEIGHT_DECAY},
        {"params": biases},
    ]
    optimiser, losses = torch.optim.Adam(groups, _LEARNING_RATE, fused=True), []
    for _ in range(_EPOCHS):
        uniform = torch.rand(len(local), _HIDDEN, generator=generator, device=device)
        logits = network(embedded, local, adjacency, uniform.gt_(_DROPOUT) / (1 - _DROPOUT))
        loss = binary_cross_entropy_with_logits(logits[train], y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    with torch.no_grad():
        return network(embedded, local, adjacency, y.new_ones(())), torch.stack(losses).tolist()
