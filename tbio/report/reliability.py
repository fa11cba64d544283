"""The verdict and the section on selection frequencies and q-values."""

import pandas as pd

from tbio.report.page import ReportFragment, Section
from tbio.studies.signature.reliability import (
    AUTO_HALF_SAMPLES,
    MAX_Q_VALUE,
    MIN_FREQUENCY,
    Reliability,
    select_reliable_features,
)

_MAX_NAMES = 15


def build_reliability_fragment(reliability: Reliability, signature: pd.DataFrame) -> ReportFragment:
    criteria, methods = [], []
    count, test = reliability.half_sample_count, reliability.test
    if count:
        criteria.append(f"chosen in at least {MIN_FREQUENCY:.0%} of {count} half-samples")
        methods.append(
            f"The selection frequency is the fraction of {count} random halves of the patients, "
            f"stratified by outcome, that rank a feature among the top {len(signature)}. "
            "Correlated features replace each other, which lowers the frequency of each."
        )
    if test is not None:
        criteria.append(f"q-value at most {MAX_Q_VALUE}")
        adjusted = ", ".join(reliability.adjusted_for)
        methods.append(
            f"The q-value is Benjamini and Hochberg's, over all features, from a {test.name} "
            f"{'within each of' if test.is_paired else 'of'} {test.patient_count:,} patients"
            f"{f', adjusted for {adjusted}' * bool(adjusted)}. Features with a q-value of at most "
            f"{MAX_Q_VALUE}: {(test.q_values <= MAX_Q_VALUE).sum():,} of {len(test.q_values):,}."
        )
    if not criteria:
        return ReportFragment()
    reliable = select_reliable_features(signature)
    names = reliable["gene"].drop_duplicates().astype(str).tolist()
    preview = ", ".join(names[:_MAX_NAMES])
    preview += f" and {len(names) - _MAX_NAMES} more" * (len(names) > _MAX_NAMES)
    status = "reliably selected" if count else "significant"
    criterion = f"{status} ({', with '.join(criteria)})"
    finding = (
        f"Of the signature's features, {len(reliable)} {'is' if len(reliable) == 1 else 'are'} "
        f"{criterion}: {preview}."
        if names
        else f"No feature of the signature is {criterion}."
    )
    if reliability.is_ranker_slow:
        finding += (
            " Selection frequencies were skipped because this ranker is slow; "
            f"half_samples={AUTO_HALF_SAMPLES} computes them."
        )
    summary = {"reliable_features": reliable["feature"].tolist() if count else None}
    section = Section("Which genes can be trusted", [finding, *methods])
    return ReportFragment([finding], sections=[section], summary=summary)
