"""The report of the sequence study."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.evaluation.pcdg_protocol import INDEPENDENT, SELF_CONSISTENCY, TEN_FOLD
from tbio.evaluation.similarity import KMER_SIZE
from tbio.predictor.formula import LinearScorer
from tbio.report import figures, verdict
from tbio.report.axes import SEQUENCE_LABELS, draw_sequence_roc
from tbio.report.metrics import build_protocol_table, describe_metrics
from tbio.report.page import ReportFragment, Section
from tbio.report.writer import Report
from tbio.studies.sequence.candidates import MAX_SVM_ROWS
from tbio.studies.sequence.study import SequenceResult

_TABLES = ("predictions", "models", "published_tests")
_TESTS = {
    SELF_CONSISTENCY: "Self-consistency (training score)",
    INDEPENDENT: "Ten 70/30 splits",
    TEN_FOLD: "10-fold",
}


def build_report(result: SequenceResult) -> Report:
    final = result.models[result.models["final"]].iloc[0]
    rows = result.predictions[result.predictions["repeat"] == 1]
    summary = {
        "published_tests": {
            model: {test: predictions.summarize_metrics() for test, predictions in tests.items()}
            for model, tests in result.published_curves.items()
        },
        "gain_over_length": _summarize_gain(result.gain_over_length),
        **{
            key: {name: _summarize_gain(gain) for name, gain in getattr(result, key).items()}
            for key in ("gain_by_source", "gain_over_others")
        },
        "features": final["features"],
        "model": final["model"],
        "n_sequences": len(rows),
        "n_families": rows["family"].nunique(),
        "classes": result.classes.tolist(),
        "positive_label": result.classes[1],
    }
    tables = {name: table for name in _TABLES if len(table := getattr(result, name))}
    sentences, sections = [*_build_verdict(result)], [*_build_sections(result)]
    fragments = [ReportFragment(sentences, [], sections, tables, summary)]
    methods = _describe_methods(result, len(rows))
    return Report("Sequence classification", fragments, methods, result.predictor)


def _build_verdict(result: SequenceResult) -> Iterator[str]:
    metrics, intervals = result.held_out, result.held_out_interval
    negative, positive = result.classes
    claim = f"sequence tells {verdict.describe_contrast(result.classes)}"
    opening = verdict.describe_claim(claim, intervals["auroc"][0] > 0.5)
    yield f"{opening}: held-out {verdict.format_metric(metrics, intervals)}."
    yield f"It {_describe_gain_over_length(result.gain_over_length)}"
    for name, gain in list(result.gain_by_source.items())[:1]:
        counts = f"{gain.counts['positives']:,} and {gain.counts['negatives']:,} sequences"
        yield f"Within the source '{name}' ({counts}), it {_describe_gain_over_length(gain)}"
    yield (
        f"Its calls find {metrics['sensitivity']:.0%} of '{positive}' and clear "
        f"{metrics['specificity']:.0%} of '{negative}'."
    )
    yield verdict.describe_majority_difference("accuracy", result.gain_over_majority)
    if published := result.published_protocol:
        yield (
            f"The paper's protocol ({next(iter(result.published_curves))} on moments, 10 random "
            f"folds) would claim an accuracy of {published['accuracy']:.0%}, while finding "
            f"{published['sensitivity']:.0%} of '{positive}' (AUROC {published['auroc']:.2f}). "
            + verdict.describe_optimism(verdict.is_published_optimistic(result, "accuracy"))
        )


def _describe_gain_over_length(gain: PairedDifference) -> str:
    return (
        f"{verdict.describe_comparison(gain)} length alone: AUROC {gain.value:.2f} against "
        f"{gain.baseline_value:.2f} (difference {verdict.format_difference(gain)})."
    )


def _summarize_gain(gain: PairedDifference) -> dict[str, float]:
    values = {"auroc": gain.value, "other_auroc": gain.baseline_value, "gain": gain.difference}
    return {**gain.counts, **values, "low": gain.low, "high": gain.high}


def _build_sections(result: SequenceResult) -> Iterator[Section]:
    text = (
        "Each prediction comes from features and a model chosen without that sequence or its "
        f"family. {describe_metrics(result.classes)}"
    )
    published = verdict.mark_optimistic(verdict.LEAKY, result, "accuracy")
    table = build_protocol_table(result, SEQUENCE_LABELS | {"published": published})
    yield Section("How well it predicts", [text], table=table)

    texts = ["Curves are averaged over the same folds. Each row compares on the same sequences."]
    if result.other_curves:
        texts.append("Other predictors' scores are taken as given: they may have seen these genes.")
    figure = "roc", partial(_plot_held_out_roc, result)
    yield Section("ROC curves", texts, figure, _build_gain_table(result))

    model, encoder = result.predictor.model, result.predictor.encoder
    assert not isinstance(model, LinearScorer)
    texts = [f"The saved model is {model.describe()} on {encoder.describe()}."]
    if len(result.models) > 1:
        texts.append(
            "Each outer fold used the pair that did best in its own inner folds. The best row here "
            "was picked on these same figures, so quote the held-out AUROC and not that row's."
        )
    table = result.models.assign(final=np.where(result.models["final"], "yes", ""))
    headings = ["Features", "Model", "AUROC", "AUPRC", "Folds that chose it", "Saved"]
    yield Section("Features and models", texts, table=table.set_axis(headings, axis=1))

    if result.published_curves:
        text = (
            "These follow PCDG-Pred (Sci Rep 2021, doi:10.1038/s41598-021-91656-8): moments, "
            "unweighted classes, and random splits in which a similar sequence may be on both "
            "sides. Self-consistency scores the sequences that the model was trained on, and says "
            "nothing about new ones. Always guessing the larger class has an accuracy of "
            f"{result.baselines['majority']['accuracy']:.1%}."
        )
        table = result.published_tests.replace({"test": _TESTS})
        table = table.filter(["model", "test", *METRIC_NAMES]).rename(columns=METRIC_NAMES)
        figure = "published_roc", partial(_plot_published_roc, result)
        yield Section("The paper's three tests", [text], figure, table)


def _build_gain_table(result: SequenceResult) -> pd.DataFrame:
    gains = [
        ("Length alone", "all", result.gain_over_length),
        *(("Length alone", f"from {name}", gain) for name, gain in result.gain_by_source.items()),
        *((name, "those it scores", gain) for name, gain in result.gain_over_others.items()),
    ]
    table = pd.DataFrame(
        {"Compared with": other, "Sequences": subset, **_summarize_gain(gain)}
        for other, subset, gain in gains
    )
    table["95% interval"] = [*map(verdict.format_interval, table.pop("low"), table.pop("high"))]
    return table.rename(columns={"auroc": "Held-out AUROC", "other_auroc": "Its AUROC"})


def _plot_held_out_roc(result: SequenceResult) -> Figure:
    figure, (axes,) = figures.create_panels(3.8, width=4)
    draw_sequence_roc(axes, result)
    return figure


def _plot_published_roc(result: SequenceResult) -> Figure:
    figure, panels = figures.create_panels(2.75, len(_TESTS), sharey=True)
    for axes, (test, title) in zip(panels, _TESTS.items(), strict=True):
        for model, tests in result.published_curves.items():
            figures.draw_roc_curve(axes, model, tests[test])
        figures.label_roc_axes(axes)
        axes.set_title(title)
        axes.label_outer()
    return figure


def _describe_methods(result: SequenceResult, sequence_count: int) -> list[str]:
    features = "; ".join(f"{name}: {text}" for name, text in result.feature_descriptions.items())
    models = "; ".join(result.model_descriptions.values())
    if sequence_count > MAX_SVM_ROWS:
        models += f". Above {MAX_SVM_ROWS:,} sequences, a list of models goes without the SVM"
    folds = verdict.describe_folds(*result.predictions[["fold", "repeat"]].max())
    return [
        f"Features come from the bases alone ({features}). Models: {models}.",
        f"Held-out figures come from stratified, nested {folds}. Copies, and sequences whose "
        f"shared {KMER_SIZE}-mers or peptides suggest {result.identity:.0%} identity or more, form "
        "families that stay in one fold. Scaling, the model, the choice among pairs (by AUROC) and "
        "the calibration were learned without the sequences that they scored. Counts are pooled "
        "over folds; AUROC and AUPRC are averaged. Intervals come from a bootstrap of families, "
        "widened for the overlap of training folds. Probabilities assume the training prevalence.",
        "The baselines are logistic regressions on log length, without and with GC content, on the "
        "same folds.",
    ]
