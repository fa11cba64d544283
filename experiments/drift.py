"""The drift check on real cohorts: ``python -m experiments.drift``.

Each cohort is split into three folds by patient. Two train a signature, and the third is a batch.
Every second cohort is reported. With ``--tune``, the others show what each threshold costs.
The default of tbio 0.3.0, `correlation` and `svm`, stands for the models of format 1.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

import tbio
from experiments.cohorts import iter_endpoints
from tbio.io.tables import write_tables
from tbio.predictor.drift import OK, DriftReference, DriftThresholds
from tbio.predictor.migration import migrate_format_1

LEGITIMATE = ["unchanged", "one class"]
GRID = {
    "sample_factor": (1.25, 1.75),
    "batch_tolerance": (0.125, 0.5),
    "sample_ratio": (2, 4),
    "batch_ratio": (3, 7),
    "plausible_ratio": (0, 1),
    "plausible_offset": (0.5, 1),
}
OPTIONS = {"random_draws": 1, "published_folds": "none", "half_samples": 0, "q_values": False}


def generate_batches(values, y, rng) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each change, the rows that it uses and their changed log values."""
    rows, table = np.arange(len(y)), pd.DataFrame(values)
    yield "unchanged", rows, values
    for label in np.unique(y):
        yield "one class", rows[y == label], values[y == label]
    yield "+ 1", rows, values + 1
    yield "+ 2", rows, values + 2
    yield "natural log for log2", rows, values * np.log(2)
    yield "z-scores", rows, ((table - table.mean()) / table.std()).to_numpy()
    yield "an offset for each gene, SD 1", rows, values + rng.normal(size=values.shape[1])


def downgrade_predictor(result, with_tables: bool):
    """Return an SVM's predictor with the drift reference that format 1 would give it."""
    predictor = result.predictor
    description = {"input": "expression", "model": "svm", "tissues": None}
    description |= {"classes": predictor.classes, "features": predictor.features}
    description |= {"parameters": predictor.model.get_params()}
    means, deviations = np.array(predictor.drift.compute_moments())[:, : len(predictor.features)]
    arrays = {f"model.{name}": tensor.numpy() for name, tensor in predictor.model.state_.items()}
    arrays |= {"means": means, "deviations": deviations}
    with tempfile.TemporaryDirectory() as directory:
        if with_tables:
            tables = {"signature": result.signature, "predictions": result.predictions}
            write_tables(tables, Path(directory))
        arrays = migrate_format_1(description, arrays, Path(directory))[1]
    fields = {name[6:]: array for name, array in arrays.items() if name.startswith("drift.")}
    return replace(predictor, drift=DriftReference(**fields), background_features=[])


def iter_cases(is_tuning: bool) -> Iterator[tuple]:
    """Yield the name of each setting, a predictor, and its held-out log values and classes."""
    for metadata, cohort in iter_endpoints():
        if not metadata["main"] or metadata["tuning"] != is_tuning:
            continue
        x, y = cohort.values, cohort.labels
        patients = y.index.to_series() if cohort.patients is None else cohort.patients
        splitter = StratifiedGroupKFold(3, shuffle=True, random_state=0)
        for train, test in splitter.split(x, y, patients):
            data = x.iloc[train], y.iloc[train]
            folds = min(5, int(data[1].value_counts().min()))
            options = {"groups": patients.iloc[train], "folds": folds, **OPTIONS}
            default = tbio.find_signature(*data, **options).predictor
            svm = tbio.find_signature(*data, "correlation", "svm", max_features=100, **options)
            for name, predictor, columns in (
                ("Whole matrix", default, x.columns),
                ("Signature's genes only", default, default.features),
                ("Format 1, run directory", downgrade_predictor(svm, True), x.columns),
                ("Format 1, model alone", downgrade_predictor(svm, False), x.columns),
            ):
                values = predictor.encode_samples(x.iloc[test][columns])[1]
                yield name, predictor, values, y.iloc[test].to_numpy()


def summarize_cases(
    cases: list[tuple], thresholds: DriftThresholds, with_single_samples: bool = True
) -> pd.DataFrame:
    """``wrong`` counts the labels that a change made incorrect."""
    records = []
    for name, predictor, held_out, truth in cases:
        was_correct = predictor.classes[predictor.predict_class_indices(held_out)] == truth
        for change, rows, values in generate_batches(held_out, truth, np.random.default_rng(0)):
            labels = predictor.classes[predictor.predict_class_indices(values)]
            is_wrong = (labels != truth[rows]) & was_correct[rows]
            drift = predictor.check_drift(values, thresholds)
            is_ok = (drift.statuses == OK) & (not drift.is_batch_outside)
            record = {"setting": name, "change": change, "batches": 1}
            record |= {"refused": drift.is_batch_outside, "samples": len(rows), "ok": is_ok.sum()}
            record |= {"wrong": is_wrong.sum(), "wrong_ok": (is_wrong & is_ok).sum()}
            if with_single_samples:
                results = [predictor.check_drift(row[None], thresholds) for row in values]
                is_ok = np.array([result.statuses[0] == OK for result in results])
                record |= {"ok_alone": is_ok.sum(), "wrong_ok_alone": (is_wrong & is_ok).sum()}
            records.append(record)
    return pd.DataFrame(records).groupby(["setting", "change"], sort=False).sum()


def print_threshold_costs(cases: list[tuple]) -> None:
    """Change one threshold at a time."""
    changes = [{}, *({name: value} for name, values in GRID.items() for value in values)]
    for change in changes:
        table = summarize_cases(cases, DriftThresholds(**change), with_single_samples=False)
        is_legitimate = table.index.isin(LEGITIMATE, level="change")
        legitimate = table[is_legitimate].groupby("setting", sort=False).sum()
        changed = table[~is_legitimate].groupby("setting", sort=False).sum()
        print(
            f"{change or 'Defaults'}: ok {(legitimate.ok / legitimate.samples).round(3).tolist()}, "
            f"wrong and ok {changed.wrong_ok.tolist()}, refused {changed.refused.tolist()}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    is_tuning = parser.parse_args().tune
    cases = list(iter_cases(is_tuning))
    print(summarize_cases(cases, DriftThresholds()).to_string())
    if is_tuning:
        print_threshold_costs(cases)
