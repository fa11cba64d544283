"""The sequence study, from two sets of DNA to a predictor and its held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from tbio.data.dataset import Dataset
from tbio.data.splits import NestedSplits, draw_nested_splits
from tbio.errors import DataError, InputError
from tbio.evaluation.baselines import score_trivial_baseline
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.pcdg_protocol import TEN_FOLD, run_pcdg_tests
from tbio.evaluation.predictions import FoldPredictions, PredictionsByFit
from tbio.evaluation.selection import (
    HeldOutPredictions,
    SelectedCandidate,
    select_candidate,
    select_within_folds,
)
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch
from tbio.models.logistic import Logistic
from tbio.predictor.predictions import build_prediction_table
from tbio.predictor.sequence import SequencePredictor
from tbio.preprocessing.dna import Sequences
from tbio.preprocessing.sequence import SequenceComposition, SequenceMoments
from tbio.settings.common import CrossValidation
from tbio.settings.sequence import SequenceSettings
from tbio.studies.entry import define_study
from tbio.studies.presentation import plot_result
from tbio.studies.result import StudyResult
from tbio.studies.sequence import comparisons
from tbio.studies.sequence.candidates import (
    AUTO,
    Methods,
    list_candidate_pairs,
    resolve_classifiers,
    resolve_encoders,
)
from tbio.studies.sequence.preparation import PreparedSequences, prepare_sequences

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class SequenceResult(StudyResult):
    """The result of `classify_sequences`, with the attributes of every `StudyResult`.

    Attributes
    ----------
    predictor : SequencePredictor
        The model fitted on all sequences. `classes`, `predict` and `predict_proba` delegate to it.
    predictions, models, published_tests : DataFrame
        The held-out predictions, each pair of features and model, and the paper's three tests.
    gain_over_majority : PairedDifference
        The difference in accuracy from the majority class.
    gain_over_length : PairedDifference
        The difference in AUROC from length alone.
    gain_by_source, gain_over_others : dict of PairedDifference
        That difference within each source, and the difference from each of ``scores``.
    curves, other_curves, published_curves : dict
        The out-of-fold scores of the model and baselines, of ``scores``, and of the paper's tests.
    feature_descriptions, model_descriptions : dict of str
        The encoders and models that were tried, by name.
    identity : float
        The identity threshold of the families.
    """

    study = "sequence"

    predictor: SequencePredictor
    predictions: pd.DataFrame
    models: pd.DataFrame
    published_tests: pd.DataFrame
    gain_over_majority: PairedDifference
    gain_over_length: PairedDifference
    gain_by_source: dict[str, PairedDifference]
    gain_over_others: dict[str, PairedDifference]
    curves: dict[str, FoldPredictions]
    other_curves: dict[str, FoldPredictions]
    published_curves: dict[str, dict[str, FoldPredictions]]
    feature_descriptions: dict[str, str]
    model_descriptions: dict[str, str]
    identity: float

    @property
    def classes(self) -> NDArray[Any]:
        """The negative and the positive class, in the order of `predict_proba`."""
        return self.predictor.classes

    def predict(self, sequences: Sequences) -> NDArray[Any]:
        """Return the label of each of ``sequences``; see `SequencePredictor.predict`."""
        return self.predictor.predict(sequences)

    def predict_proba(self, sequences: Sequences) -> NDArray[np.float64]:
        """Return probabilities of shape (n_sequences, 2); see `SequencePredictor.predict_proba`."""
        return self.predictor.predict_proba(sequences)

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out ROC curves of the model, the baselines and ``scores``."""
        return plot_result("sequence_roc", self, ax)

    def __repr__(self) -> str:
        low, high = self.held_out_interval["auroc"]
        auroc = f"{self.held_out['auroc']:.3f} ({low:.3f} to {high:.3f})"
        length = self.baselines["length"]["auroc"]
        return f"<SequenceResult: held-out AUROC {auroc}, length alone {length:.3f}>"


@define_study(SequenceSettings)
def classify_sequences(
    positives: Sequences,
    negatives: Sequences,
    features: Methods | None = None,
    models: Methods | None = None,
    *,
    moments: SequenceMoments | None = None,
    scores: "dict[str, pd.Series[float]] | pd.DataFrame | None" = None,
    sources: ArrayLike | None = None,
    settings: SequenceSettings,
    runtime: Runtime,
) -> SequenceResult:
    """Train a classifier of DNA sequences, and evaluate it by nested cross-validation.

    Parameters
    ----------
    positives, negatives : sequence of str or Series
        The DNA of each class, as from `read_sequences`.
    features, models : str, estimator, sequence or mapping, default=None
        The settings of the same names, which may be given by position.
    moments : SequenceMoments, default=None
        The encoder named ``"moments"``; by default ``SequenceMoments()``.
    scores : DataFrame or dict of Series, default=None
        Other predictors' scores by id, high for positives, to compare with.
    sources : array-like, default=None
        The source of each positive and then each negative, to report on each source.

    Returns
    -------
    SequenceResult
        The predictor, its held-out metrics and the baselines.

    Examples
    --------
    >>> import tbio
    >>> from tbio.studies.sequence_simulation import simulate_genes
    >>> drivers, passengers = simulate_genes(60, 120)
    >>> result = tbio.classify_sequences(
    ...     drivers, passengers, "codons", "logistic", published_models=[]
    ... )
    >>> result.held_out["auroc"] > result.baselines["length"]["auroc"]
    True
    """
    seed, balance = settings.random_state, settings.balance_classes
    moments = moments or SequenceMoments()
    moments.check_settings()
    encoders = resolve_encoders(settings.features, moments)
    with runtime.enter_stage("finding families") as stage:
        sequences = prepare_sequences(positives, negatives, sources, settings, stage)
        splits = _draw_splits(sequences, settings.cv, seed)
    classifiers = resolve_classifiers("models", sequences, settings, balance=balance)
    published = resolve_classifiers("published_models", sequences, settings, balance=False)
    if not classifiers:
        raise InputError("`models` is empty. Name at least one, such as logistic.")
    other_scores = comparisons.align_scores({} if scores is None else scores, sequences)

    with runtime.enter_stage("features") as stage:
        bases, data = sequences.rows["bases"].tolist(), {}
        for encoder in dict.fromkeys([*encoders.values(), *[moments] * bool(published)]):
            # Models compute in double precision, but 100,000 rows of it would hold 2 GB more.
            x = encoder.encode_sequences(bases, stage, torch.float32)
            data[encoder] = sequences.build_dataset(x, runtime.device)
    pairs = list_candidate_pairs(encoders, classifiers, auto=settings.models == AUTO)
    candidates = {
        f"{model} on {name}": (classifiers[model], data[encoders[name]]) for name, model in pairs
    }
    fits = _score_candidates(candidates, sequences, splits, runtime)
    held_out = select_within_folds(fits, splits, balance)
    predictions, outer = held_out.predictions, fits.concatenate_splits(splits.test_splits)

    with runtime.enter_stage("baselines") as stage:
        curves = _score_length_baselines(sequences, splits, balance, stage.to_silent())
        baselines = {"majority": score_trivial_baseline(next(iter(data.values())), splits)}
        baselines |= {name: curve.summarize_metrics() for name, curve in curves.items()}
        bootstrap, length = Bootstrap(predictions, fits.patients, seed), curves["length"]
        interval, over_majority = bootstrap.intervals, bootstrap.compare_with_trivial()
        over_length = comparisons.compare_auroc(bootstrap, length)
        by_source = comparisons.compute_differences_by_source(bootstrap, length, sequences)
        other_curves, over_others = {}, {}
        for name, values in other_scores.items():
            curve = other_curves[name] = comparisons.score_on_same_folds(values, predictions)
            over_others[name] = comparisons.compare_auroc(bootstrap, curve, ~np.isnan(values))

    tests = {
        name: run_pcdg_tests(name, model, data[moments], seed, runtime)
        for name, model in published.items()
    }
    with runtime.enter_stage("final model") as stage:
        # The outer folds are the inner folds of the model that is fitted on all sequences.
        final = select_candidate(outer, balance)
        name, model = pairs[final.index]
        encoder, classifier = encoders[name], classifiers[model]
        classifier.fit_dataset(data[encoder], stage)
    ten_fold = [by_test[TEN_FOLD].summarize_metrics() for by_test in tests.values()]
    return SequenceResult(
        held_out=held_out.summarize_metrics(),
        held_out_interval=interval,
        baselines=baselines,
        published_protocol=next(iter(ten_fold), {}),
        seconds=runtime.seconds,
        notes=sequences.notes,
        caveats=[
            *sequences.caveats,
            *comparisons.collect_source_warnings(sequences),
            *comparisons.collect_direction_warnings(over_others, sequences.classes[0]),
        ],
        predictor=SequencePredictor(
            classes=sequences.classes,
            encoder=encoder,
            model=classifier,
            calibration=final.calibration,
        ),
        predictions=_build_held_out_table(sequences, splits, held_out, pairs),
        models=_build_model_table(pairs, outer, held_out, final),
        published_tests=_build_test_table(tests),
        gain_over_majority=over_majority,
        gain_over_length=over_length,
        gain_by_source=by_source,
        gain_over_others=over_others,
        curves={"held_out": predictions, **curves},
        other_curves=other_curves,
        published_curves=tests,
        feature_descriptions={name: encoder.describe() for name, encoder in encoders.items()},
        model_descriptions={model: classifiers[model].describe() for _, model in pairs},
        identity=settings.homology.identity,
    )


def _draw_splits(sequences: PreparedSequences, cv: CrossValidation, seed: int) -> NestedSplits:
    splits = draw_nested_splits(sequences.outcome, sequences.families, cv.folds, cv.repeats, seed)
    if any(len(np.unique(sequences.y[rows])) < 2 for rows in splits.train.numpy()):
        raise DataError(
            "A few families hold so many of the sequences that some training folds have one class "
            "only. Add unrelated sequences, or raise `identity`."
        )
    return splits


def _score_candidates(
    candidates: Mapping[str, tuple[Classifier, Dataset]],
    sequences: PreparedSequences,
    splits: NestedSplits,
    runtime: Runtime,
) -> PredictionsByFit:
    """Fit each model to its features on each training mask, in a stage of the candidate's name."""
    by_candidate = []
    for name, (model, data) in candidates.items():
        columns = torch.arange(data.x.shape[1], device="cpu").expand(len(splits.train), -1)
        batch = FoldBatch(splits.train, ~splits.train, columns, (data.x.shape[1],))
        with runtime.enter_stage(name) as stage:
            by_candidate.append(model.score_batch(data, batch, stage))
    scores = [torch.cat(fit) for fit in zip(*by_candidate, strict=True)]
    families = torch.from_numpy(sequences.families)
    return PredictionsByFit(scores, splits.train, sequences.outcome, families)


def _score_length_baselines(
    sequences: PreparedSequences, splits: NestedSplits, balance: bool, runtime: Runtime
) -> dict[str, FoldPredictions]:
    encoder = SequenceComposition(1, codons=False)
    length, _, c, g, _ = encoder.encode_sequences(sequences.rows["bases"].tolist(), runtime).T
    model, predictions = Logistic(class_weight="balanced" if balance else None), {}
    for name, x in (("length", np.c_[length]), ("length_gc", np.c_[length, c**2 + g**2])):
        candidates = {name: (model, sequences.build_dataset(x, runtime.device))}
        fits = _score_candidates(candidates, sequences, splits, runtime)
        predictions[name] = select_within_folds(fits, splits, balance).predictions
    return predictions


def _build_model_table(
    pairs: list[tuple[str, str]],
    outer: FoldPredictions,
    held_out: HeldOutPredictions,
    final: SelectedCandidate,
) -> pd.DataFrame:
    metrics = outer.compute_metrics()
    selected = [candidate.index for candidate in held_out.selected_candidates]
    return pd.DataFrame(pairs, columns=["features", "model"]).assign(
        auroc=metrics["auroc"].numpy(),
        auprc=metrics["auprc"].numpy(),
        folds_chosen=np.bincount(selected, minlength=len(pairs)),
        final=np.arange(len(pairs)) == final.index,
    )


def _build_test_table(tests: dict[str, dict[str, FoldPredictions]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": model, "test": test, **predictions.summarize_metrics()}
        for model, by_test in tests.items()
        for test, predictions in by_test.items()
    )


def _build_held_out_table(
    sequences: PreparedSequences,
    splits: NestedSplits,
    held_out: HeldOutPredictions,
    pairs: list[tuple[str, str]],
) -> pd.DataFrame:
    predictions, classes = held_out.predictions, sequences.classes
    rows, fold = sequences.rows.iloc[predictions.rows.numpy()], predictions.fold.numpy()
    selected_pairs = np.array([pairs[item.index] for item in held_out.selected_candidates])
    features, model = selected_pairs[fold].T
    table = build_prediction_table(
        held_out.probabilities.numpy(), classes, predictions.predicted.numpy()
    )
    table = table.assign(
        truth=classes[rows["y"]],
        **splits.get_fold_numbers(fold),
        family=rows["family"].to_numpy() + 1,
        features=features,
        model=model,
    )
    table.insert(0, "id", rows["id"].to_numpy())
    return table.iloc[np.lexsort([rows["input_index"], table["repeat"]])].reset_index(drop=True)
