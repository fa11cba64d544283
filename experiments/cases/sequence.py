"""The kernels of the sequence study, and its models."""

from functools import cache, partial

import numpy as np
import torch

import tbio
from experiments.cases.signature import simulate_matrix
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.models.base import FoldBatch
from tbio.studies.sequence_simulation import simulate_genes


@cache
def get_sequences(full: bool) -> list[str]:
    return [*np.concatenate(simulate_genes(*((300, 3700) if full else (10, 2)))), "NNACN"]


def compute_moments(device: str, full: bool) -> np.ndarray:
    """As fractions of each column's largest value, since the moments span many magnitudes."""
    x = tbio.SequenceMoments((1, 2), alpha=1.5, device=device).transform(get_sequences(full))
    return x / np.abs(x).max(0).clip(min=1)


def compute_composition(device: str, full: bool) -> np.ndarray:
    return tbio.SequenceComposition(peptides=True, device=device).transform(get_sequences(full))


def cluster_by_similarity(device: str, full: bool) -> np.ndarray:
    # Imported late: on a GPU machine without Biopython, the other cases can still run.
    from tbio.evaluation.similarity import cluster_sequences, find_similar_pairs

    bases = [gene.encode() for gene in get_sequences(full)]
    return cluster_sequences(find_similar_pairs(bases, 0.75, Runtime.create(device)))


def score_ten_folds(model, shape: tuple[int, int, int], prefixes: bool, device: str, full: bool):
    """Each row's held-out probabilities."""
    x, y = simulate_matrix(*(shape if full else (30, 60, shape[2])))
    runtime = Runtime.create(device)
    data = Dataset(
        as_tensor(x, runtime.device), ClassOutcome(as_tensor(y, runtime.device), shape[2])
    )
    test = torch.from_numpy(np.arange(len(y)) // shape[2] % 10 == np.arange(10)[:, None])
    columns = torch.arange(x.shape[1], device="cpu").expand(10, -1)
    sizes = range(1 if prefixes else x.shape[1], x.shape[1] + 1)
    scores = model.score_batch(data, FoldBatch(~test, test, columns, tuple(sizes)), runtime)
    return torch.cat(scores, 1).softmax(2).numpy()


def fit_model(name: str, settings: dict, device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((4030, 102) if full else (220, 12)), 3)
    model = getattr(tbio, name)(**settings, class_weight="balanced", device=device)
    return model.fit(x, y).predict_proba(x)


def run_study(device: str, full: bool) -> np.ndarray:
    positives, negatives = simulate_genes(*((300, 3700) if full else (9, 9)))
    result = tbio.classify_sequences(
        positives, negatives, "codons", "logistic", published_models=[], folds=3, device=device
    )
    return np.r_[result.held_out["auroc"], result.predict_proba(positives)[:, 1]]


CASES = {
    "sequence moments": (compute_moments, 1e-9, 4001),
    "sequence composition": (compute_composition, 1e-12),
    "sequence similarity": (cluster_by_similarity, 0),
    "logistic prefixes": (
        partial(score_ten_folds, tbio.Logistic(), (50, 500, 3), True),
        1e-3,
        5000,
    ),
    "logistic, wide": (
        partial(score_ten_folds, tbio.Logistic("auto"), (4030, 2343, 2), False),
        1e-3,
    ),
    "logistic, fitted": (partial(fit_model, "Logistic", {}), 1e-3),
    "MLP, ten folds": (
        partial(score_ten_folds, tbio.MLP(max_epochs=10), (4030, 102, 2), False),
        2e-2,
        10,
    ),
    "MLP, fitted": (partial(fit_model, "MLP", {"max_epochs": 10}), 2e-2),
    "forest, fitted": (partial(fit_model, "RandomForest", {"n_estimators": 10}), 1e-9),
    "sequence study": (run_study, 1e-2),
}
