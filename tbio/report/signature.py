"""The report of a signature study."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tbio.data.cohort import Cohort
from tbio.evaluation.metric_names import METRIC_LABELS, METRIC_NAMES
from tbio.evaluation.size import describe_size_rule
from tbio.report import baselines, explanation, figures
from tbio.report.axes import draw_sizes
from tbio.report.batches import build_batch_fragment
from tbio.report.compare import build_comparison_fragment
from tbio.report.confounders import build_covariate_fragment
from tbio.report.formula import build_formula_fragment
from tbio.report.manuscript import build_signature_manuscript
from tbio.report.outcomes import describe_outcome, group_rows
from tbio.report.page import COLOURS, ReportFragment, Section
from tbio.report.patients import build_cohort_fragment
from tbio.report.performance import build_performance_sections
from tbio.report.reliability import build_reliability_fragment
from tbio.report.scored import ScoredCohort
from tbio.report.signature_survival import build_survival_fragment
from tbio.report.verdict import LEAKY, describe_cross_validation
from tbio.report.writer import Report
from tbio.studies.signature.result import SignatureResult

_MAX_FEATURES_DRAWN = 50
_MAX_ROWS_SHOWN = 10


def build_report(result: SignatureResult) -> Report:
    fragments = [*_build_fragments(result)]
    return Report("Gene signature", fragments, _describe_methods(result), result.predictor)


def _build_fragments(result: SignatureResult) -> Iterator[ReportFragment]:
    scored, metric = ScoredCohort.from_result(result), result.headline_metric
    verdict = build_signature_verdict(result)
    fitted_parts = "a model fitted" if result.listed else "genes and a model chosen"
    yield baselines.build_selection_fragment(result, verdict, fitted_parts, "Held out", LEAKY)
    yield ReportFragment(sections=[*build_performance_sections(result, scored)])
    yield build_formula_fragment(result.predictor)
    if result.survival:
        yield build_survival_fragment(result.survival, result.cohort)
    if result.reliability:
        yield build_reliability_fragment(result.reliability, result.signature)
    if result.batch:
        yield build_batch_fragment(result.batch, metric)
    if result.covariates:
        yield build_covariate_fragment(result.covariates, result.held_out, metric)
    ranker_tables = result.pipeline.ranker.get_extra_tables()
    yield ReportFragment(
        sections=[*_build_gene_sections(result), *_build_ranker_sections(result, ranker_tables)],
        tables={"ifs": result.ifs.reset_index(), **ranker_tables},
        summary={
            "published_protocol_size": result.published.size if result.published else None,
            "permutation_p_value": result.p_value,
            "positive_label": result.classes.tolist()[1] if len(result.classes) == 2 else None,
            "scale": result.cohort.scale,
        },
    )
    if result.comparison:
        yield build_comparison_fragment(result.comparison)
    yield from explanation.build_explanation_fragments(result.explanation)
    yield build_cohort_fragment(result, scored)
    yield ReportFragment(sections=[build_signature_manuscript(result, scored)])


def build_signature_verdict(result: SignatureResult) -> list[str]:
    """Return the finding, then its comparison with each baseline and the published protocol."""
    features = f"{len(result.signature)} feature{'s' * (len(result.signature) > 1)}"
    subject = f"{'your list' if result.listed else 'a signature'} of {features}"
    finding = baselines.describe_finding(result, subject)
    if not (result.listed or baselines.is_above_chance(result)):
        finding += f" Do not rely on the {features} listed."
    sentences = [finding, *baselines.describe_baselines(result, "the same size")]
    if result.listed:
        condition = "The figures are fair only if the list was chosen without these samples."
        sentences.append(f"{result.listed.note} {condition}")
    elif result.published_protocol:
        leaky = "The leaky protocol of many papers, ranking on all samples before cross-validation,"
        sentences.append(baselines.describe_published_claim(result, leaky))
    if result.p_value is not None:
        name = METRIC_NAMES[result.headline_metric]
        sentences.append(
            f"Against reruns on shuffled labels, the held-out {name} has p = {result.p_value:.3g}."
        )
    return sentences


def _build_gene_sections(result: SignatureResult) -> Iterator[Section]:
    signature, top_features = result.signature, result.signature.head(_MAX_FEATURES_DRAWN)
    heatmap = "heatmap", partial(_plot_heatmap, result.cohort, top_features)
    if result.listed:
        text = "Every feature of the listed genes, in order of its association with the outcome."
        yield Section("Your list", [text], heatmap, signature.drop(columns="stability"))
        return

    text = "Internal cross-validation ranks the features anew in each fold. "
    if result.published:
        text += (
            "The leaky protocol ranks them once, on all samples, and reports its peak in "
            f"{METRIC_LABELS[result.cohort.outcome.prediction_metric]} (at "
            f"{result.published.size}). Any gap between the curves is selection bias. "
        )
    text += "The peak of a curve overstates what a size chosen beforehand would score."
    yield Section("How many genes", [text], ("ifs", partial(_plot_sizes, result)))

    text = (
        "The signature is chosen on all samples. Stability is the fraction of the outer folds "
        f"that chose a feature too: {(signature['stability'] > 0.5).sum()} of the {len(signature)} "
        "were chosen in most folds."
    )
    if len(top_features) < len(signature):
        text += f" The figures show the first {len(top_features)}."
    bars = "signature", partial(_plot_scores, top_features)
    yield Section("The signature", [text], bars, signature)

    text = "These samples chose the features, so new samples would look less distinct."
    yield Section("Expression of the signature", [text], heatmap)


def _build_ranker_sections(
    result: SignatureResult, tables: dict[str, pd.DataFrame]
) -> Iterator[Section]:
    for name, table in tables.items():
        if name == "interdependencies" and len(table):
            yield explanation.build_dependency_section(table, result.ranking, len(result.signature))
        elif len(table):
            text = f"The first rows of {name}.tsv."
            yield Section(name.capitalize(), [text], table=table.head(_MAX_ROWS_SHOWN))


def _plot_sizes(result: SignatureResult) -> Figure:
    metrics = dict.fromkeys([result.headline_metric, result.cohort.outcome.prediction_metric])
    figure, panels = figures.create_panels(3.0, len(metrics))
    for metric, axes in zip(metrics, panels, strict=True):
        draw_sizes(axes, result, metric)
    figures.move_legend(figure)
    return figure


def _plot_scores(features: pd.DataFrame) -> Figure:
    """Plot each feature's score and its selection frequency in the outer folds."""
    bars = {"Ranking score": features.score, "Stability, in outer folds": features.stability}
    figure = figures.plot_paired_bars(explanation.build_feature_labels(features).tolist(), bars)
    figure.axes[1].set_xlim(0, 1)
    return figure


def _plot_heatmap(cohort: Cohort, features: pd.DataFrame) -> Figure:
    """Plot the z-scores of ``features``, with samples by outcome and missing values in grey."""
    groups, names = group_rows(cohort.outcome, cohort.classes)
    columns = cohort.features.index.get_indexer(pd.Index(features["feature"]))
    values = pd.DataFrame(cohort.values[:, columns])
    z_scores = ((values - values.mean()) / values.std()).to_numpy()[groups.argsort(kind="stable")]
    height = 0.16 * max(len(features), 6)
    figure, (band, axes) = figures.create_panels(0.9 + height, 2, 1, height_ratios=[0.14, height])
    colours = to_rgba_array([COLOURS[(index + 2) % len(COLOURS)] for index in range(len(names))])
    band.imshow(colours[np.sort(groups)][None], aspect="auto", interpolation="none")
    band.set_axis_off()
    # Mapping cells to colours is far faster than mapping the resampled pixels.
    scale = ScalarMappable(Normalize(-3, 3), "RdBu_r")
    axes.imshow(scale.to_rgba(z_scores.T, bytes=True), aspect="auto", interpolation="none")
    axes.set(xticks=[], xlabel="Samples", facecolor="#bbbbbb")
    figures.set_row_labels(axes, explanation.build_feature_labels(features))
    figure.colorbar(scale, ax=axes, label="z-score", shrink=min(1, 2 / height), aspect=14, pad=0.02)
    labels = map(figures.truncate_label, names)
    patches = [Patch(color=rgba, label=label) for rgba, label in zip(colours, labels, strict=True)]
    figures.add_legend(figure, patches, "upper")
    return figure


def _describe_methods(result: SignatureResult) -> list[str]:
    cohort, pipeline, model = result.cohort, result.pipeline, result.pipeline.model.describe()
    wording = describe_outcome(cohort)
    sizes = sorted({len(signature) for signature in result.nested.signatures})
    grouped = ", with each patient's samples in one fold" if cohort.is_grouped else ""
    selection = (
        f"All {pipeline.sizes[-1]} features of the listed genes were given to {model}."
        if result.listed
        else f"Features were ranked by {pipeline.ranker.describe()}, and {model} "
        f"was fitted on {len(pipeline.sizes)} prefixes of up to {pipeline.sizes[-1]} features "
        f"(incremental feature selection). The size is {describe_size_rule(pipeline.size_rule)}."
    )
    held_out = (
        "Held-out figures come from stratified, nested "
        f"{describe_cross_validation(result.nested.splits)}{grouped}. Screening, imputation, "
        "ranking, scaling, the size, the model and its calibration were learned without the "
        "samples that they scored; the folds chose "
        f"{sizes[0] if len(sizes) == 1 else f'{sizes[0]} to {sizes[-1]}'} features. "
        f"{wording.averaging}, except in leave-one-out. "
        "Intervals come from a bootstrap of patients, widened for the overlap of training folds."
    )
    if len(result.classes):
        held_out += " Probabilities are calibrated to the class prevalence of this cohort."
    if len(result.classes) == 2:
        threshold = "the prevalence" if pipeline.balance_classes else "0.5"
        held_out += f" A sample is called positive above {threshold}."
    if not result.published:
        return [selection, held_out, wording.distribution]
    fold_count = result.published.n_folds
    folds = "leave-one-out" if fold_count == len(set(cohort.patients)) else f"{fold_count}-fold"
    published = (
        "The leaky published protocol is that of the perineural-invasion study (Front Genet 2020, "
        "doi:10.3389/fgene.2020.554502): rank on all samples, test samples included, then take "
        f"the best {METRIC_LABELS[cohort.outcome.prediction_metric]} over all sizes in {folds} "
        "cross-validation."
    )
    return [selection, held_out, published, wording.distribution]
