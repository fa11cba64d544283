"""The equation of a linear signature, with all that a spreadsheet needs to reproduce it."""

import numpy as np
import pandas as pd

from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.formula import Formula
from tbio.predictor.signature import SignaturePredictor
from tbio.report.page import ReportFragment, Section

_NUMBER_FORMAT = ".7g"
_SCORE_NAMES = {"classes": "score", "survival": "risk_score", "continuous": "prediction"}
_TRANSFORMS = {
    "log": "x is the feature's log-scale value, as given.",
    "linear": "x = log2(value + 1), with negative values as 0.",
    "counts": (
        "x = log2(count / size_factor + 1), where a sample's size_factor is the mean of count / "
        "reference_count over the features of the table below."
    ),
}


def build_formula_fragment(predictor: SignaturePredictor) -> ReportFragment:
    """Return the section and the summary keys of a linear predictor; nothing for any other."""
    if (formula := predictor.formula) is None:
        return ReportFragment()
    labels = pd.Index(predictor.features)
    if predictor.tissues is not None:
        labels += "|" + pd.Index(predictor.tissues)
    names = [_SCORE_NAMES[predictor.outcome_kind]]
    summary: dict[str, object] = {
        "intercept": float(formula.intercepts[0]),
        "threshold": None if formula.thresholds is None else float(formula.thresholds[0]),
    }
    if isinstance(predictor, ExpressionPredictor) and len(predictor.classes) > 2:
        assert formula.thresholds is not None
        classes = [str(name) for name in predictor.classes]
        names = [f"score_{name}" for name in classes]
        summary = {
            "intercept": dict(zip(classes, formula.intercepts.tolist(), strict=True)),
            "threshold": dict(zip(classes, formula.thresholds.tolist(), strict=True)),
        }
    equations = [
        f"{name} = {intercept:{_NUMBER_FORMAT}}" + "".join(map(_format_term, row, labels))
        for name, intercept, row in zip(
            names, formula.intercepts, formula.coefficients, strict=True
        )
    ]
    columns = {
        name: [format(value, _NUMBER_FORMAT) for value in column]
        for name, column in predictor.get_formula_columns().items()
    }
    table = pd.DataFrame({"feature": labels, "gene": predictor.genes, **columns})
    text = [*equations, *_describe_inputs(predictor), *_describe_decision(predictor, formula)]
    return ReportFragment(sections=[Section("The formula", text, table=table)], summary=summary)


def _format_term(coefficient: float, label: str) -> str:
    return f" {'-' if coefficient < 0 else '+'} {abs(coefficient):{_NUMBER_FORMAT}} * x[{label}]"


def _describe_inputs(predictor: SignaturePredictor) -> list[str]:
    sentences = [_TRANSFORMS[predictor.scale]]
    if predictor.needs_library:
        sentences = [
            "x = log2(count + 1) + log2(1,000,000 / depth), after random downsampling of the whole "
            f"library to depth = {predictor.target_depth:,.0f} reads. Scaling the counts to that "
            "depth instead approximates the score."
        ]
    if predictor.requires_rescaling:
        sentences.append(
            "The model was trained on batch-corrected values, so the formula applies only after "
            "each feature is given its training mean and deviation, as rescale=true does."
        )
    elif predictor.drift.ignores_level and not predictor.needs_library:
        sentences.append(
            "The coefficients sum to zero, so the score ignores a sample's overall level and needs "
            "no other gene."
        )
    return [" ".join(sentences)]


def _describe_decision(predictor: SignaturePredictor, formula: Formula) -> list[str]:
    if formula.thresholds is None:
        return []
    thresholds = [format(value, _NUMBER_FORMAT) for value in np.add(formula.thresholds, 0.0)]
    if not isinstance(predictor, ExpressionPredictor):
        return [
            f"The risk group is high if risk_score exceeds the threshold {thresholds[0]}. "
            "exp(risk_score) is the hazard ratio to the median training sample."
        ]
    if len(predictor.classes) == 2:
        negative, positive = predictor.classes
        return [
            f"The label is '{positive}' if score exceeds the threshold {thresholds[0]}, and "
            f"otherwise '{negative}'. The probability of '{positive}' is 1 / (1 + exp(-score))."
        ]
    by_class = ", ".join(map("{1} for '{0}'".format, predictor.classes, thresholds))
    return [
        f"The label is the class with the largest score minus threshold: {by_class}. A class's "
        "probability is its exp(score) divided by the sum over the classes."
    ]
