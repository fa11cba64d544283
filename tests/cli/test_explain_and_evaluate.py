import json

import pandas as pd
import pytest

from tbio.cli.evaluate import run_command
from tbio.errors import InputError
from tbio.studies.simulations import simulate_paired_cohort, with_simulated_context
from tests.command import read_tsv, run_tbio

HOSTILE = "<script>$x^$"


def write_cohort(directory, name, seed):
    cohort = with_simulated_context(simulate_paired_cohort(60, seed), seed)
    values = cohort.values.add_prefix(f"{name}_")
    symbols = pd.Series(cohort.values.columns, index=values.columns.rename("probe"), name="symbol")
    columns = [cohort.labels, cohort.patients, cohort.tissues, cohort.time, cohort.event]
    number = cohort.patients.str[1:].astype(int)
    sheet = pd.concat(columns, axis=1).assign(site=number % 3, age=number * 7 % 30 + 40)
    values.T.to_csv(directory / f"{name}.csv")
    symbols.to_csv(directory / f"{name}.platform.csv")
    sheet.to_csv(directory / f"{name}.sheet.csv", sep=";")
    files = {"expression": "csv", "samples": "sheet.csv", "platform": "platform.csv"}
    settings = [f"data.{key}={directory / name}.{ending}" for key, ending in files.items()]
    return cohort, [*settings, "data.label=invasion", "data.time=Days", "data.event=status"]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explained")
    cohort, settings = write_cohort(directory, "first", 0)
    cohort.network.to_frame().to_csv(directory / "links.csv", index=False)
    (directory / "sets.gmt").write_text("\t".join(["=1+1", HOSTILE, *cohort.values.columns[:10]]))
    (directory / "list.txt").write_text("\n".join([*cohort.values.columns[3:7], "ABSENT"]))
    inputs = "gene_sets=[sets.gmt] network=links.csv genes=list.txt batch=site covariates=[age]"
    inputs += " patient=patient tissue=tissue"
    run_tbio(directory, *settings, *(f"data.{setting}" for setting in inputs.split()), "out=run")
    return directory / "run"


def test_every_input_adds_its_tables_and_figures(finished_run):
    summary = json.loads((finished_run / "summary.json").read_text())
    assert set(summary["baselines"]) == {"majority", "random", "technical", "batch", "covariates"}
    assert summary["leave_batch_out"]["auroc"] > 0.7
    assert summary["gain_over_covariates"]["auroc"] > 0.2
    assert (
        len(read_tsv(finished_run / "signature.tsv"))
        == len(read_tsv(finished_run / "survival.tsv"))
        == 8
    )
    assert read_tsv(finished_run / "enrichment.tsv").term[0] == "'=1+1"
    assert "GENE10" in read_tsv(finished_run / "subnetwork.tsv").gene.tolist()
    metrics = {path.stem for path in finished_run.glob("figures/*.svg")}
    assert metrics >= {"enrichment", "survival_score", "survival_genes", "subnetwork"}
    page = (finished_run / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_evaluate_matches_genes_and_overwrites_no_output(finished_run, tmp_path, capsys):
    settings = [f"run={finished_run}", *write_cohort(tmp_path, "second", 1)[1]]
    run_command([*settings, f"out={tmp_path / 'out'}"])
    assert "0 were matched by name and 8 by gene" in capsys.readouterr().out
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["rescaled"], summary["n_samples"], summary["missing_genes"]) == (True, 50, [])
    assert summary["held_out"]["auroc"] > 0.8
    assert read_tsv(tmp_path / "out/survival_score.tsv").patients.tolist() == [50]
    with pytest.raises(InputError, match="already holds"):
        run_command([*settings, f"out={tmp_path / 'out'}"])
    with pytest.raises(InputError, match="holds a model"):
        run_command([*settings, f"out={finished_run}", "overwrite=true"])
