"""The parts of a signature's report that apply to a survival outcome only."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from tbio.data.cohort import Cohort
from tbio.report import figures
from tbio.report.page import COLOURS, ReportFragment, Section
from tbio.report.survival import plot_risk_groups
from tbio.report.verdict import SIGNIFICANCE, format_estimate, format_interval
from tbio.studies.signature.survival import HIGH_RISK, RISK_SCORE, SurvivalAnalysis

_ESTIMATE = ["hazard_ratio", "low", "high"]
_HEADINGS = {
    "low": "95% interval",
    "p_value": "p",
    "proportional_hazards_p": "p, proportional hazards",
}
_SUBJECTS = {
    "alone": "Each standard deviation of the held-out risk score",
    "adjusted": "Adjusted for the clinical variables, the score",
}
_GROUP_METHOD = (
    "A patient is at high risk if the held-out score exceeds the median of that fold's training "
    "patients, so neither the score nor the cut-off used the patient. Bands are 95% intervals, and "
    "ticks mark censoring."
)
_COX_METHOD = (
    "Cox regression with Efron's ties{strata}, on the held-out score in standard deviations. The "
    "adjusted model has the patients with every covariate. The intervals treat the score as given, "
    "although the folds share training patients, so they are somewhat narrow: judge significance "
    "by the C-index. A small p-value for proportional hazards means that a hazard ratio changes "
    "with time (Grambsch and Therneau 1994). A blank estimate is not determined by the data."
)
_AUC_METHOD = (
    "How often a patient with an event by that time has a higher held-out score than one who "
    "outlives it, weighted for censoring (Uno et al. 2007) and averaged over the folds. The times "
    "are the quartiles of the event times."
)


def build_survival_fragment(analysis: SurvivalAnalysis, cohort: Cohort) -> ReportFragment:
    ratios, time_name = analysis.hazard_ratios, cohort.outcome_name or "time"
    estimates, has_batches = ratios.dropna(subset="hazard_ratio"), cohort.batches is not None
    scores = estimates[estimates["variable"] == RISK_SCORE].set_index("model")
    verdict = [_describe_ratio(_SUBJECTS[str(model)], row) for model, row in scores.iterrows()]

    groups = estimates[estimates["variable"] == HIGH_RISK]
    text = [_describe_ratio("The high-risk group", row) for _, row in groups.iterrows()]
    text.append(_GROUP_METHOD + " The curves pool the batches." * has_batches)
    curves = "risk_groups", partial(plot_risk_groups, analysis.curves, time_name)
    sections = [Section("Survival of the held-out risk groups", text, curves)]

    text = [*verdict, _COX_METHOD.format(strata=", stratified by batch" * has_batches)]
    forest = ("hazard_ratios", partial(_plot_hazard_ratios, estimates)) if len(estimates) else None
    table = ratios.drop(columns=["coefficient", "high"]).rename(columns=_HEADINGS)
    table["95% interval"] = [*map(partial(format_interval, spec=".3g"), ratios.low, ratios.high)]
    sections.append(Section("Hazard ratios", text, forest, table))

    if len(auc := analysis.time_dependent_auc):
        table = pd.DataFrame({time_name: auc["time"].map("{:g}".format), "AUC": auc["auc"]})
        sections.append(Section("Time-dependent AUC", [_AUC_METHOD], table=table))
    caveats = [
        f"The hazard ratio of the risk score changes with time (p = {p_value:.2g} for proportional "
        "hazards), so it is an average over the follow-up. See the time-dependent AUC."
        for p_value in scores["proportional_hazards_p"].head(1)
        if p_value < SIGNIFICANCE
    ]
    tables = {"hazard_ratios": ratios, "risk_groups": analysis.curves, "time_dependent_auc": auc}
    summary = {
        "hazard_ratio": scores[_ESTIMATE].to_dict("index"),
        "time_dependent_auc": auc.to_dict("records"),
    }
    return ReportFragment(verdict, caveats, sections, tables, summary)


def _describe_ratio(subject: str, row: "pd.Series[float]") -> str:
    return f"{subject} has hazard ratio {format_estimate(*row[_ESTIMATE])}."


def _plot_hazard_ratios(ratios: pd.DataFrame) -> Figure:
    figure, (axes,) = figures.create_panels(figures.compute_height(len(ratios), margin=0.85))
    colours = [COLOURS[int(model != "alone")] for model in ratios["model"]]
    figures.draw_intervals(axes, ratios[_ESTIMATE], colours)
    axes.axvline(1, **figures.DOTTED)
    axes.set(xscale="log", xlabel="Hazard ratio, with its 95% interval")
    low, high = axes.get_xlim()
    figures.set_log_axis(axes, (1, 1.5, 2, 3, 5, 7) if high < 30 * low else (1,))
    figures.set_row_labels(axes, ratios["model"] + ": " + ratios["variable"], max_length=55)
    return figure
