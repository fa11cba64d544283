"""Each model, as a curve of cross-validated scores along a ranking."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import torch
from sklearn.feature_selection import f_classif
from sklearn.model_selection import LeaveOneOut, StratifiedKFold
from sklearn.svm import _libsvm

import tbio
from experiments.benchmarks import inputs
from experiments.benchmarks.inputs import SEED, CohortInput, PartitionInput
from experiments.benchmarks.originals import run_r, run_weka
from experiments.benchmarks.rankers import LOOP_PEER
from experiments.benchmarks.row import Case, Row, Timing
from experiments.benchmarks.timing import (
    compute_max_difference,
    count_cores,
    time_cpu,
    time_sampled_parts,
)

Folds = list[tuple[np.ndarray, np.ndarray]]
# From a prefix's columns, the classes, some folds and the size of the prefix before it, the
# seconds that those folds take and their number of correct predictions.
CrossValidation = Callable[[np.ndarray, np.ndarray, Folds, int], tuple[float, int]]
EPOCHS = 30


@dataclass(frozen=True)
class CurveInput:
    """Prefixes of a cohort's genes by their F statistic, or of a partition's terms."""

    source: CohortInput | PartitionInput
    sizes: Sequence[int]
    folds: int | None = None

    @property
    def size(self) -> str:
        return self.source.size

    def __str__(self) -> str:
        rows = str(self.source).partition(" x ")[0]
        if isinstance(self.source, CohortInput):
            rows += " samples" + f" in {self.source.classes} classes" * (self.source.classes > 2)
        prefixes = f"{len(self.sizes)} prefixes to " * (len(self.sizes) > 1)
        folds = f"{self.folds} folds" if self.folds else "leave-one-out"
        return f"{rows}, {folds}, {prefixes}k = {self.sizes[-1]}"

    def load_arrays(self) -> tuple[np.ndarray, np.ndarray, Folds]:
        x, y = self.source.load_arrays()
        ranked = isinstance(self.source, PartitionInput)
        order = np.arange(x.shape[1]) if ranked else np.argsort(-f_classif(x, y)[0])
        cv = StratifiedKFold(self.folds or 2, shuffle=True, random_state=SEED)
        folds = list((cv if self.folds else LeaveOneOut()).split(x, y))
        return x.take(order[: self.sizes[-1]], axis=1), y, folds


def prepare_curve(
    model, peers: dict[str, Callable[[], CrossValidation]], curve: CurveInput
) -> Case:
    x, y, folds = curve.load_arrays()
    previous_size = dict(zip(curve.sizes, [0, *curve.sizes], strict=False))

    def time_peer(name: str, accuracy) -> Timing:
        # TorchKM takes all folds at once; the others distribute them over the cores.
        cross_validate, shard_count = (
            peers[name](),
            1 if name == "TorchKM" else min(count_cores(), len(folds)),
        )

        def time_prefix(size: int, shard: int) -> tuple[float, int]:
            with warnings.catch_warnings(action="ignore"):
                return cross_validate(
                    x[:, :size].copy(), y, folds[shard::shard_count], previous_size[size]
                )

        seconds, correct = time_sampled_parts(time_prefix, curve.sizes, shard_count)
        expected = [sum(counts) / len(y) for counts in correct.values()]
        difference = compute_max_difference(accuracy[list(correct)], expected)
        return Timing(seconds, difference, len(correct) < len(curve.sizes))

    return Case(
        partial(tbio.ifs_curve, model, x, y, folds, sizes=curve.sizes, device="cpu"),
        {name: partial(time_peer, name) for name in peers if name != "TorchKM" or y.max() == 1},
        lambda table: table["accuracy"],
    )


def standardize_columns(x: np.ndarray, train: np.ndarray) -> np.ndarray:
    return (x - x[train].mean(0)) / x[train].std(0, ddof=1)


def scale_to_unit_range(x: np.ndarray, rows: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    train_values = x[rows]
    low, span = train_values.min(0), np.ptp(train_values, axis=0)
    span[span == 0] = np.inf
    return [(train_values - low) / span, (x[others] - low) / span]


def split_dagging_chunks(y: np.ndarray, train: np.ndarray) -> list[np.ndarray]:
    stratified_rows = train[
        np.lexsort([np.random.default_rng(0).permutation(len(train)), y[train]])
    ]
    return [stratified_rows[start::10] for start in range(10)]


def take_majority_vote(votes: list[np.ndarray], y: np.ndarray) -> np.ndarray:
    return np.eye(y.max() + 1)[np.array(votes, int)].sum(0).argmax(1)


def make_refit_validator(
    name: str, scale: bool = False, dagging: bool = False, **settings
) -> CrossValidation:
    """An estimator refitted for each fold. NumPy scales in half the time of a pipeline."""
    module, _, estimator = name.rpartition(".")
    model = getattr(import_module(module), estimator)(**settings)

    def predict_fold(
        x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        if dagging:
            parts = (
                (rows, *scale_to_unit_range(x, rows, test))
                for rows in split_dagging_chunks(y, train)
            )
            return take_majority_vote(
                [
                    model.fit(train_values, y[rows]).predict(test_values)
                    for rows, train_values, test_values in parts
                ],
                y,
            )
        x = standardize_columns(x, train) if scale else x
        return model.fit(x[train], y[train]).predict(x[test])

    def cross_validate(x: np.ndarray, y: np.ndarray, folds: Folds, _: int) -> tuple[float, int]:
        return time_cpu(
            lambda: sum(np.sum(predict_fold(x, y, *fold) == y[fold[1]]) for fold in folds)
        )

    return cross_validate


def make_refit_peers(name: str, **settings) -> dict:
    return {
        LOOP_PEER: partial(make_refit_validator, f"sklearn.{name}", **settings),
        "intelex": partial(make_refit_validator, f"sklearnex.{name}", n_jobs=1, **settings),
    }


def make_libsvm_validator(kernel: str) -> CrossValidation:
    """LIBSVM without scikit-learn's checks, on a kernel that is updated from the prefix before."""
    _libsvm.set_verbosity_wrap(0)

    def compute_kernel_terms(values: np.ndarray, n_train: int) -> np.ndarray:
        products = values @ values[:n_train].T
        if kernel == "rbf":
            halves = np.einsum("ij,ij->i", values, values) / 2
            products -= halves[:, None]
            products -= halves[:n_train]
        return products

    def scale_rows(x: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if kernel == "dagging":
            return np.vstack(scale_to_unit_range(x, train, test))
        return standardize_columns(x, train)[np.r_[train, test]]

    def fit_prefix(
        sums: np.ndarray, added: np.ndarray, labels: np.ndarray, size: int
    ) -> np.ndarray:
        sums += compute_kernel_terms(added, len(labels))
        gram = np.exp(sums * (2 / size)) if kernel == "rbf" else sums
        fitted = _libsvm.fit(gram[: len(labels)], labels, kernel="precomputed")
        return _libsvm.predict(gram[len(labels) :], *fitted[:7], kernel="precomputed")

    def cross_validate(
        x: np.ndarray, y: np.ndarray, folds: Folds, previous_size: int
    ) -> tuple[float, int]:
        seconds, correct = 0.0, 0
        for train, test in folds:
            votes = []
            for rows in split_dagging_chunks(y, train) if kernel == "dagging" else [train]:
                known, added = np.split(scale_rows(x, rows, test), [previous_size], axis=1)
                arguments = (
                    compute_kernel_terms(known, len(rows)),
                    added.copy(),
                    y[rows].astype(float),
                )
                elapsed, predictions = time_cpu(fit_prefix, *arguments, x.shape[1])
                seconds, votes = seconds + elapsed, [*votes, predictions]
            correct += np.sum(take_majority_vote(votes, y) == y[test])
        return seconds, correct

    return cross_validate


def assign_fold_numbers(y: np.ndarray, folds: Folds) -> np.ndarray:
    numbers = np.zeros(len(y), int)
    for number, (_, test) in enumerate(folds, 1):
        numbers[test] = number
    return numbers


def make_torchkm_validator() -> CrossValidation:
    """Its own cross-validation, on one kernel of values that are scaled by all the rows."""
    from torchkm.cvksvm import cvksvm

    def count_correct(x: np.ndarray, y: np.ndarray, folds: Folds) -> int:
        values = torch.from_numpy(standardize_columns(x, np.arange(len(y))))
        gram = torch.cdist(values, values).square_().div_(-x.shape[1]).exp_()
        penalty, numbers = (
            torch.tensor([0.5 / len(y)]),
            torch.from_numpy(assign_fold_numbers(y, folds)),
        )
        signs = torch.from_numpy(2.0 * y - 1)
        model = cvksvm(gram, signs, 1, penalty, numbers, len(folds), gamma=1e-8, device="cpu")
        with redirect_stdout(None):
            model.fit()
        return int((model.pred[:, 0] * signs > 0).sum())

    return lambda x, y, folds, _: time_cpu(count_correct, x, y, folds)


def make_tool_validator(tool: Callable, *job: str) -> CrossValidation:
    def cross_validate(x: np.ndarray, y: np.ndarray, folds: Folds, _: int) -> tuple[float, int]:
        seconds, (correct,) = tool(*job, np.c_[y, assign_fold_numbers(y, folds), x])
        return seconds, correct

    return cross_validate


def make_svm_peers(kernel: str) -> dict:
    return {
        "e1071": partial(make_tool_validator, run_r, "e1071", kernel),
        **make_refit_peers("svm.SVC", scale=True, kernel=kernel, gamma="auto"),
        "LIBSVM": partial(make_libsvm_validator, kernel),
    }


DAGGING_PEERS = {
    "Weka": partial(make_tool_validator, run_weka, "Dagging"),
    **make_refit_peers("svm.SVC", dagging=True, kernel="linear"),
    "LIBSVM": partial(make_libsvm_validator, "dagging"),
}
# The nearest that scikit-learn has: its tree is not pruned, and its variances divide by n.
TREE_PEERS = {
    "rpart": partial(make_tool_validator, run_r, "rpart", "tree"),
    LOOP_PEER: partial(
        make_refit_validator,
        "sklearn.tree.DecisionTreeClassifier",
        min_samples_split=20,
        min_samples_leaf=7,
    ),
}
KNN_PEERS = {
    "class": partial(make_tool_validator, run_r, "class", "knn"),
    **make_refit_peers("neighbors.KNeighborsClassifier", n_neighbors=1, algorithm="brute"),
}
BAYES_PEERS = {
    "e1071": partial(make_tool_validator, run_r, "e1071", "bayes"),
    LOOP_PEER: partial(make_refit_validator, "sklearn.naive_bayes.GaussianNB"),
}
LOGISTIC_PEERS = make_refit_peers("linear_model.LogisticRegression", scale=True)
MLP_PEERS = {
    LOOP_PEER: partial(
        make_refit_validator,
        "sklearn.neural_network.MLPClassifier",
        scale=True,
        max_iter=EPOCHS,
        n_iter_no_change=EPOCHS,
        random_state=0,
    )
}
FOREST_PEERS = make_refit_peers("ensemble.RandomForestClassifier", random_state=0)

LARGE_CURVES = (
    CurveInput(inputs.TALL, range(10, 501, 10), 5),
    CurveInput(inputs.FIVE_CLASSES, range(5, 501, 5), 10),
)
CURVES = (
    CurveInput(inputs.SMALL, range(1, 51)),
    CurveInput(inputs.PAPER, range(1, 501)),
    *LARGE_CURVES,
)
# With more features, one linear fit on these many rows takes LIBSVM many seconds.
LINEAR_CURVES = *CURVES[:2], CurveInput(inputs.TALL, range(5, 51, 5), 5), LARGE_CURVES[1]
TERM_CURVES = [
    CurveInput(inputs.PARTITIONS[at], range(1, most + 1), 10)
    for at, most in ((0, 20), (1, 500), (1, 50))
]
# The sequence study fits these two to all the features of many genes.
SMALL_CURVE, SEQUENCE_COHORT = CurveInput(inputs.SMALL, (5, 50), 4), CohortInput("paper", 4030, 102)
MLP_CURVES = (
    SMALL_CURVE,
    CurveInput(SEQUENCE_COHORT, [102], 10),
    CurveInput(CohortInput("large", 40_300, 102), [102], 4),
)
FOREST_CURVES = (
    SMALL_CURVE,
    CurveInput(SEQUENCE_COHORT, [102], 4),
    CurveInput(inputs.FIVE_CLASSES, (5, 50, 500), 4),
)

MODELS = {
    "SVM": (tbio.SVM(), make_svm_peers("rbf") | {"TorchKM": make_torchkm_validator}, CURVES, 60),
    "Dagging": (tbio.Dagging(), DAGGING_PEERS, (*TERM_CURVES[:2], *LARGE_CURVES), 25),
    "Dagging, few terms": (tbio.Dagging(), DAGGING_PEERS, TERM_CURVES[2:], 15),
    "linear SVM": (tbio.SVM("linear"), make_svm_peers("linear"), LINEAR_CURVES, None),
    "tree": (tbio.DecisionTree(min_split=20, min_bucket=7), TREE_PEERS, CURVES, 50),
    "KNN": (tbio.KNN(), KNN_PEERS, CURVES, 50),
    "naive Bayes": (tbio.NaiveBayes(), BAYES_PEERS, CURVES, 50),
    "logistic": (tbio.Logistic(), LOGISTIC_PEERS, CURVES, None),
    f"MLP, {EPOCHS} epochs": (
        tbio.MLP(max_epochs=EPOCHS, early_stopping=False),
        MLP_PEERS,
        MLP_CURVES,
        3,
    ),
    "forest": (tbio.RandomForest(), FOREST_PEERS, FOREST_CURVES, None),
}
ROWS = [
    Row(job, partial(prepare_curve, model, peers), curve, {LOOP_PEER: target} if target else {})
    for job, (model, peers, curves, target) in MODELS.items()
    for curve in curves
]
