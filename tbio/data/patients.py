"""Patients inferred from TCGA barcodes, or from a sample sheet's column of patient ids."""

import re

import pandas as pd

from tbio.data.cells import mask_unknowns
from tbio.data.names import normalize_name, unify_spelling
from tbio.errors import DataError, format_preview

# The value of ``groups`` that declares the samples independent.
INDEPENDENT = "none"

_BARCODE = r"(?i)(?<![a-z])(TCGA[-._][a-z\d]{2}[-._][a-z\d]{4}|TARGET[-._]\d\d[-._][a-z\d]{6})"
_PATIENT_HEADING = re.compile(
    r"(\w+ )*?(patient|subject|donor|individual|participant|person|case|pt|pat|indiv|subj)s?"
    r"(?P<id> ?(\d+ )?(submitter )?(id|identifier|barcode|uuid|number|num|no|nr|code|name))?"
    r"( ch1)?"
)
# Without "id" in its heading, a column of two values is a flag such as case or control.
_MIN_PATIENTS = 3


def infer_patients(sheet: pd.DataFrame) -> tuple["pd.Series[str] | None", list[str]]:
    """Each sample's patient and a note, if ``sheet`` or its index shows repeated patients."""
    ids = pd.Series(sheet.index.map(str), index=sheet.index, dtype="str")
    candidates = {"the barcodes in the sample ids": _extract_patient_barcodes(ids)}
    for heading, column in sheet.items():
        values = mask_unknowns(column).astype("str")
        if _is_patient_column(str(heading), values):
            candidates[f"column '{heading}'"] = unify_spelling(values)
        elif (barcodes := _extract_patient_barcodes(values)).count() > len(sheet) / 2:
            candidates[f"the barcodes in column '{heading}'"] = barcodes

    groupings: dict[bytes, tuple[str, pd.Series[str]]] = {}
    for source, values in candidates.items():
        if values.dropna().duplicated().any():
            patients = values.where(values.notna(), "sample " + ids)
            groupings.setdefault(pd.factorize(patients)[0].tobytes(), (source, patients))
    if not groupings:
        return None, []
    if len(groupings) > 1:
        sources = " and ".join(source for source, _ in groupings.values())
        raise DataError(
            f"Patients could be named by {sources}, which group the samples differently. Set "
            f"`groups=COLUMN`, or `groups='{INDEPENDENT}'` if the samples are independent."
        )
    ((source, patients),) = groupings.values()
    repeated = sorted(patients[patients.duplicated()].unique())
    return patients.rename(None), [
        f"Grouped {len(patients):,} samples into {patients.nunique():,} patients by {source}, "
        f"since {format_preview(repeated, 3)} have several. If the samples are independent, set "
        f"`groups='{INDEPENDENT}'`."
    ]


def _extract_patient_barcodes(values: "pd.Series[str]") -> "pd.Series[str]":
    barcodes = values.str.extract(_BARCODE, expand=False)
    return barcodes.str.upper().str.replace(r"[._]", "-", regex=True)


def _is_patient_column(heading: str, values: "pd.Series[str]") -> bool:
    words = re.findall(r"[^\W_]+", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))
    match = _PATIENT_HEADING.fullmatch(" ".join(words))
    if match is None or match["id"]:
        return match is not None
    # "age of patient" describes a patient, and pT is a tumour stage.
    is_bare = match[1] is None and match[2] not in ("pt", "pat")
    return is_bare and values.nunique() >= _MIN_PATIENTS
