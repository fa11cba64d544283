import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tbio.kernels.statistics.metrics import compute_confusion_metrics, compute_ranking_metrics


@given(st.integers(8, 40), st.integers(2, 4), st.integers(0, 2), st.integers(0, 999))
def test_weighted_metrics_with_ties_match_scikit_learn(n, n_classes, decimals, seed):
    rng = np.random.default_rng(seed)
    y, scores = np.arange(n) % n_classes, rng.normal(size=(n, n_classes)).round(decimals)
    weights, predicted = (
        np.r_[np.ones(n_classes), rng.integers(0, 3, n - n_classes)],
        scores.argmax(1),
    )
    actual = compute_confusion_metrics(*map(torch.tensor, (predicted, y, weights)), n_classes)
    actual |= compute_ranking_metrics(*map(torch.tensor, (scores, y, weights)))

    def average_over_classes(metric, get_predictions):
        labels = [1] if n_classes == 2 else range(n_classes)
        return np.mean([metric(y == c, get_predictions(c), sample_weight=weights) for c in labels])

    def compute_specificity(truth, is_predicted, **options):
        return metrics.recall_score(~truth, ~is_predicted, **options)

    assert {name: float(value) for name, value in actual.items()} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted, sample_weight=weights),
            "sensitivity": average_over_classes(metrics.recall_score, lambda c: predicted == c),
            "specificity": average_over_classes(compute_specificity, lambda c: predicted == c),
            "mcc": metrics.matthews_corrcoef(y, predicted, sample_weight=weights),
            "auroc": average_over_classes(metrics.roc_auc_score, lambda c: scores[:, c]),
            "auprc": average_over_classes(metrics.average_precision_score, lambda c: scores[:, c]),
        }
    )


def test_constant_predictor_has_zero_mcc():
    actual = compute_confusion_metrics(
        torch.zeros(4).long(), torch.tensor([0, 0, 0, 1]), torch.ones(4), 2
    )
    assert (actual["mcc"], actual["accuracy"]) == (0, 0.75)
