"""The public cohorts that the experiments share, found through ``TBIO_DATA``."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import tbio
from tbio.io.cohort import CohortInputs, load_cohort

# Endpoints with weak signal: (cohort, column, positive class, negative class).
HARD_ENDPOINTS = [
    ("ovary_GSE51088", "summarygrade", "high", "low"),
    ("colon_GSE24549", "dfs_status", "deceased_or_recurrence", "living_norecurrence"),
    ("breast_GSE3143", "er_status", "positive", "negative"),
    ("colon_GSE24550", "dfs_status", "deceased_or_recurrence", "living_norecurrence"),
    ("bladder_GSE1827", "summarygrade", "high", "low"),
    ("bladder_GSE1827", "recurrence_status", "recurrence", "norecurrence"),
    ("ovary_GSE51088", "recurrence_status", "recurrence", "norecurrence"),
    ("breast_GSE3143", "os_event", "1", "0"),
]


# Columns of the regression sample sheets that are not outcomes.
CONTINUOUS_ANNOTATIONS = ["tissue", "patient", "cohort", "split"]


def get_data_directory() -> Path:
    if "TBIO_DATA" not in os.environ:
        sys.exit("Set TBIO_DATA to the directory of public data sets (see docs/benchmarks.md).")
    return Path(os.environ["TBIO_DATA"]).resolve()


def get_expression_directory() -> Path:
    return get_data_directory() / "expression"


def read_cohort_index() -> pd.DataFrame:
    return pd.read_csv(get_expression_directory() / "cohorts.tsv", sep="\t", index_col=0).fillna("")


def load_public_cohort(name: str, label: str, positive: str, negative: str) -> CohortInputs:
    row, directory = read_cohort_index().loc[name], get_expression_directory()
    return load_cohort(
        directory / row.file,
        label,
        samples=directory / row.samples_file,
        positive_label=positive,
        negative_label=negative,
        patient=row.pair_column or None,
    )


def iter_endpoints() -> Iterator[tuple[dict, CohortInputs]]:
    """Each cohort's own endpoint, then the further hard ones.

    Every other cohort is marked ``tuning``, for choosing defaults that the rest then test.
    """
    table = read_cohort_index()
    main_endpoints = list(
        table[["phenotype_column", "positive_label", "negative_label"]].itertuples(name=None)
    )
    for endpoint in [
        *main_endpoints,
        *(endpoint for endpoint in HARD_ENDPOINTS if endpoint not in main_endpoints),
    ]:
        metadata = {
            "cohort": endpoint[0],
            "endpoint": endpoint[1],
            "main": endpoint in main_endpoints,
            "hard": endpoint in HARD_ENDPOINTS,
            "tuning": table.index.get_loc(endpoint[0]) % 2 == 1,
        }
        yield metadata, load_public_cohort(*endpoint)


def iter_benchmark_endpoints() -> Iterator[tuple[dict, pd.DataFrame, object, pd.Series | None]]:
    """The metadata, values, outcome and patients of every hard endpoint, of any outcome type.

    Within each directory, every other name in sorted order is marked ``tuning``.
    """

    def describe_endpoint(kind: str, cohort: str, endpoint: str, index: int) -> dict:
        return {"kind": kind, "cohort": cohort, "endpoint": endpoint, "tuning": index % 2 == 1}

    cohort_names = read_cohort_index().index
    for name, label, *classes in HARD_ENDPOINTS:
        cohort = load_public_cohort(name, label, *classes)
        metadata = describe_endpoint("classes", name, label, cohort_names.get_loc(name))
        yield metadata, cohort.values, cohort.labels, cohort.patients
    for index, (name, x, samples) in enumerate(_iter_tables("classification")):
        yield describe_endpoint("classes", name, "label", index), x, samples["label"], None
    for index, (name, x, samples) in enumerate(_iter_tables("survival")):
        survival = tbio.Survival(samples["time_years"], samples["event"])
        yield describe_endpoint("survival", name, "event", index), x, survival, None
        for label in samples.columns.intersection(["TP53_mutated", "PIK3CA_mutated", "response"]):
            y = samples[label].dropna()
            yield describe_endpoint("classes", name, label, index), x.loc[y.index], y, None
    for index, (name, x, samples) in enumerate(_iter_tables("regression")):
        targets = sorted(samples.columns.drop(CONTINUOUS_ANNOTATIONS, errors="ignore"))
        for offset, target in enumerate(targets):
            metadata = describe_endpoint("continuous", name, target, index + offset)
            yield metadata, x, tbio.Continuous(samples[target]), samples.get("patient")


def _iter_tables(directory_name: str) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    directory, suffix = get_data_directory() / directory_name, ".samples.tsv.gz"
    for name in sorted(path.name.removesuffix(suffix) for path in directory.glob(f"*{suffix}")):
        matrix = pd.read_csv(directory / f"{name}.tsv.gz", sep="\t", index_col=0)
        samples = pd.read_csv(directory / f"{name}{suffix}", sep="\t", index_col=0)
        yield name, matrix.groupby(level=0, sort=False).mean().T, samples.rename(index=str)
