"""The methods paragraph for a manuscript, and its references."""

import re

from tbio import __version__
from tbio.evaluation.metric_names import METRIC_LABELS
from tbio.report.page import Section
from tbio.report.scored import ScoredCohort, ScoredResult, build_risk_predictions
from tbio.report.verdict import describe_cross_validation, join_sentences
from tbio.studies.signature.result import SignatureResult
from tbio.studies.validate.study import ValidationResult

_REFERENCES = {
    "Ambroise": "Ambroise C, McLachlan GJ. Proc Natl Acad Sci USA 2002. doi:10.1073/pnas.102102699",
    "Paul": "Paul D, Bair E, Hastie T, Tibshirani R. Ann Statist 2008.",
    "Varma": "Varma S, Simon R. BMC Bioinformatics 2006. doi:10.1186/1471-2105-7-91",
    "Venet": "Venet D et al. PLoS Comput Biol 2011. doi:10.1371/journal.pcbi.1002240",
    "Vickers": "Vickers AJ, Elkin EB. Med Decis Making 2006. doi:10.1177/0272989X06295361",
}
_CITATION = re.compile(rf"\[@({'|'.join(_REFERENCES)})\]")
_CURVES = "Predicted risks were assessed by calibration and decision curves [@Vickers]."
_SCALES = {
    "log": "Values were used on their given scale.",
    "linear": "Values were transformed as log2(x + 1).",
    "counts": "Counts were normalised for library size and log-transformed.",
}


def build_signature_manuscript(result: SignatureResult, scored: ScoredCohort) -> Section:
    cohort, pipeline, size = result.cohort, result.pipeline, len(result.signature)
    model = pipeline.model.describe()
    citation = " [@Paul]" * (type(pipeline.ranker).__name__ == "Distill")
    selection = (
        f"The {size} features of a given gene list were combined by {model}."
        if result.listed
        else f"Features were ranked by {pipeline.ranker.describe()}{citation}. The final signature "
        f"holds the top {size}, and was fitted on all samples with {model}."
    )
    steps = "" if result.listed else ", feature selection, the signature's size"
    grouped = ", with each patient's samples in one fold" if cohort.is_grouped else ""
    return _build_section(
        result,
        f"We analysed {_describe_samples(scored)}, with {len(cohort.measured):,} features, using "
        f"tbio {__version__}.",
        _SCALES[cohort.scale],
        selection,
        "Performance was estimated internally, by nested "
        f"{describe_cross_validation(result.nested.splits)}{grouped}; imputation, scaling{steps} "
        "and the model were learned without the test fold [@Ambroise] [@Varma].",
        "Batches were corrected for location and scale within each fold, without the outcome."
        * bool(result.batch and result.batch.is_corrected),
        f"The primary metric was {METRIC_LABELS[result.headline_metric]}, with a 95% interval from "
        "a bootstrap of patients, widened for the overlap of training folds.",
        f"It was compared, on the same folds, with that of {len(result.random_aurocs)} random "
        "signatures of the same size [@Venet] and of a model of per-sample technical statistics.",
    )


def build_validation_manuscript(result: ValidationResult, scored: ScoredCohort) -> Section:
    matched_count = int((result.genes["matched_by"] != "missing").sum())
    action = "validated externally in" if result.independent else "applied to its training data,"
    metrics = ", ".join(METRIC_LABELS[name] for name in result.held_out_interval)
    return _build_section(
        result,
        f"The signature of {len(result.genes)} features was {action} {_describe_samples(scored)}, "
        f"using tbio {__version__}. The model was not refitted.",
        f"The cohort measured {matched_count} of the features; training means replaced the rest."
        * (matched_count < len(result.genes)),
        "Each feature was standardised within the cohort, without the samples' outcomes, and given "
        "its training mean and standard deviation." * result.rescaled,
        f"The metrics ({metrics}) have 95% intervals from a bootstrap of patients.",
    )


def _describe_samples(scored: ScoredCohort) -> str:
    patients = f" from {len(scored.patients.unique()):,} patients" * scored.cohort.has_patient_ids
    return f"{scored.sample_count:,} samples{patients}"


def _build_section(result: ScoredResult, *sentences: str) -> Section:
    """Join ``sentences``, and number their citations ``[@Key]`` in order of appearance."""
    text = join_sentences(*sentences, _CURVES if build_risk_predictions(result) else "")
    keys = list(dict.fromkeys(_CITATION.findall(text)))
    text = _CITATION.sub(lambda match: f"[{keys.index(match[1]) + 1}]", text)
    references = [f"[{number}] {_REFERENCES[key]}" for number, key in enumerate(keys, 1)]
    return Section("Methods for a manuscript", [text.replace("] [", ", ")], items=references)
