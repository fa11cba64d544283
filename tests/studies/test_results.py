"""The results of the signature, comparison and explanation studies are plain data."""

import gc
import json
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
import torch

import tbio
from tbio.data.dataset import Dataset
from tbio.execution.runtime import Runtime
from tests.command import run_tbio

OPTIONS = {"max_features": 4, "random_draws": 2, "published_folds": 3}
OVERRIDES = ["ifs.max_features=4", "baselines.random_draws=2", "cv.published_folds=3"]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, make_planted_cohort):
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    X, y = make_planted_cohort(effect=1)
    X.T.round(3).rename_axis("gene").to_csv(directory / "matrix.tsv", sep="\t")
    columns = {
        "label": y,
        "site": rng.choice(["north", "south"], len(y)),
        "age": rng.integers(30, 80, len(y)),
        "months": rng.integers(1, 99, len(y)),
        "died": rng.integers(2, size=len(y)),
    }
    pd.DataFrame(columns).rename_axis("sample").to_csv(directory / "samples.tsv", sep="\t")
    (directory / "sets.gmt").write_text("\t".join(["planted", "", *X.columns[:12]]) + "\n")
    edges = [f"g{first}\tg{first + step}\n" for first in range(50) for step in (1, 2)]
    (directory / "edges.tsv").write_text("".join(["source\ttarget\n", *edges]))
    return directory


@pytest.fixture(scope="module")
def results(input_directory):
    X = tbio.read_expression(input_directory / "matrix.tsv")
    samples = tbio.read_samples(input_directory / "samples.tsv")
    signature = tbio.find_signature(
        X,
        samples["label"],
        batches=samples["site"],
        covariates=samples[["age"]],
        time=samples["months"],
        event=samples["died"],
        gene_sets=input_directory / "sets.gmt",
        network=input_directory / "edges.tsv",
        rankers=["chi2"],
        **OPTIONS,
    )
    comparison = tbio.compare_methods(X, samples["label"], ["chi2", "mrmr"], ["knn"], **OPTIONS)
    return {"signature": signature, "compare": comparison}


def list_reachable_objects(root):
    """Follow references from ``root``, but not into classes, modules or a function's globals."""
    visited, stack = {}, [root]
    while stack:
        item = stack.pop()
        if id(item) not in visited and not isinstance(item, type | ModuleType):
            visited[id(item)] = item
            is_function = isinstance(item, FunctionType)
            stack += (item.__closure__ or ()) if is_function else gc.get_referents(item)
    return list(visited.values())


@pytest.mark.parametrize("study", ["signature", "compare"])
def test_result_holds_no_dataset_runtime_or_device_tensor(results, study):
    objects = list_reachable_objects(results[study])
    assert not [item for item in objects if isinstance(item, Dataset | Runtime)]
    assert {item.device.type for item in objects if isinstance(item, torch.Tensor)} == {"cpu"}


@pytest.mark.parametrize(
    ("study", "overrides", "expected_tables"),
    [
        (
            "signature",
            "data.batch=site data.covariates=[age] data.time=months data.event=died "
            "data.gene_sets=[sets.gmt] data.network=edges.tsv rankers=[chi2]",
            {"ifs", "batches", "enrichment", "survival", "subnetwork", "league"},
        ),
        ("compare", "rankers=[chi2,mrmr] models=[knn]", {"league", "overlaps", "signature"}),
    ],
)
def test_write_report_matches_the_command_line(
    input_directory, results, tmp_path, study, overrides, expected_tables
):
    files = "data.expression=matrix.tsv", "data.samples=samples.tsv", "data.label=label"
    arguments = f"experiment={study}", *files, *OVERRIDES, *overrides.split()
    directories = tmp_path / "command", tmp_path / "python"
    run_tbio(input_directory, *arguments, f"out={directories[0]}")
    tbio.write_report(results[study], directories[1])
    expected, actual = (
        {path.stem: path.read_text() for path in directory.glob("*.tsv")}
        for directory in directories
    )
    assert actual == expected
    assert actual.keys() >= expected_tables
    expected, actual = (json.loads((path / "summary.json").read_text()) for path in directories)
    assert all(actual[key] == expected[key] for key in actual.keys() - {"seconds", "files"})
