"""Pooled cohorts with and without batch correction. ``TBIO_DATA`` names the data directory.

python -m experiments.pooled
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import tbio


def load_pooled_cohorts(directory: Path) -> Iterator[tuple[str, pd.DataFrame, Any, Any]]:
    """Yield the name, matrix, outcome and batches of each study."""
    stems = {name: directory / f"expression/bladder_{name}" for name in ("GSE1827", "GSE89")}
    matrices = [tbio.read_expression(f"{stem}.tsv.gz") for stem in stems.values()]
    sheets = [tbio.read_samples(f"{s}.samples.tsv").assign(cohort=n) for n, s in stems.items()]
    samples = pd.concat(sheets)
    yield "bladder stage", pd.concat(matrices, join="inner"), samples.summarystage, samples.cohort

    stem = directory / "survival/breast_METABRIC"
    x, samples = tbio.read_expression(f"{stem}.tsv.gz"), tbio.read_samples(f"{stem}.samples.tsv.gz")
    yield "METABRIC PIK3CA", x, samples.PIK3CA_mutated, samples.cohort
    survival = tbio.Survival(samples.time_years, samples.event)
    yield "METABRIC survival", x, survival, samples.cohort


def main() -> None:
    for name, x, y, batches in load_pooled_cohorts(Path(os.environ["TBIO_DATA"])):
        for correct in (False, True):
            result = tbio.find_signature(
                x,
                y,
                "distill",
                "ridge",
                batches=batches,
                correct_batches=correct,
                random_draws=2,
                half_samples=0,
            )
            assert result.batch is not None
            within = result.batch.within[result.headline_metric]
            print(f"{name}, {correct=}: {result.format_headline()}, within batches {within:.3f}")


if __name__ == "__main__":
    main()
