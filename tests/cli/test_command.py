import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbio
from tbio.cli.overrides import quote_overrides
from tbio.execution.runtime import Curve
from tbio.report.tensorboard import TensorBoardLogger
from tbio.studies.simulations import simulate_paired_cohort
from tests.command import read_tsv, run_tbio

METRICS = {"accuracy", "sensitivity", "specificity", "mcc", "auroc", "auprc"}


def test_default_run_writes_all_outputs_and_predicts(tmp_path, bundled_directory, golub):
    assert "better than chance" in run_tbio(tmp_path).stdout
    (out,) = tmp_path.glob("outputs/*/*")
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["format"], summary["experiment"], summary["seed"]) == (1, "signature", 0)
    for metrics in (
        summary["held_out"],
        summary["held_out_interval"],
        summary["published_protocol"],
        *summary["baselines"].values(),
    ):
        assert set(metrics) - {"brier", "calibration_slope"} == METRICS
    expected = tbio.find_signature(*golub)
    assert summary["held_out"] == pytest.approx(expected.held_out)
    assert read_tsv(out / "signature.tsv").columns[:4].tolist() == [
        "rank",
        "feature",
        "gene",
        "score",
    ]
    assert [len(read_tsv(out / f"{name}.tsv")) for name in ("ranking", "ifs", "predictions")] == [
        3051,
        30,
        38,
    ]
    assert len([*out.glob("figures/*.svg"), *out.glob("figures/*.png")]) == 10
    assert "http" not in (out / "report.html").read_text().replace("base64", "").split("<img")[0]
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert len(events.Scalars("ifs_held_out/auroc")) == 30
    assert events.Scalars("held_out/auroc")[0].value == pytest.approx(expected.held_out["auroc"])
    assert (
        b"ifs.max_features" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )

    run_tbio(
        tmp_path,
        "predict",
        f"run={out}",
        f"input={bundled_directory / 'golub.tsv.gz'}",
        "out=p.tsv",
    )
    predicted = read_tsv(tmp_path / "p.tsv")
    assert predicted.columns.tolist() == ["id", "label", "probability", "status"]
    np.testing.assert_allclose(
        predicted.probability, expected.predict_proba(golub[0])[:, 1], rtol=1e-6
    )
    repeated = run_tbio(tmp_path, "predict", f"run={out}", "input=x", "out=p.tsv", succeeds=False)
    assert "p.tsv exists" in repeated.stderr


def test_paper_preset_accepts_special_characters_in_file_names(tmp_path):
    cohort = simulate_paired_cohort(40)
    cohort.values.rename(columns={"PLANTED_tumor_6": "<script>$x^$"}).T.to_csv(
        tmp_path / "données (1), a=b.csv"
    )
    labels = cohort.labels.map({"invasion": "no", "no invasion": "yes"})
    pd.DataFrame({"pni": labels, "who": cohort.patients, "site": cohort.tissues}).to_csv(
        tmp_path / "it's.csv"
    )
    data = ["data.expression=données (1), a=b.csv", "data.samples=it's.csv", "data.label=pni"]
    layout = ["data.positive_label=no", "data.patient=who", "data.tissue=site"]
    run_tbio(
        tmp_path,
        "experiment=paper/pni",
        *data,
        *layout,
        "ifs.size=12",
        "ranker.s=100",
        "ranker.permutations=19",
        "out=my run",
    )
    out = tmp_path / "my run"
    assert json.loads((out / "summary.json").read_text())["positive_label"] == "no"
    assert read_tsv(out / "signature.tsv").above_cutoff[0]
    assert read_tsv(out / "interdependencies.tsv").columns.tolist() == ["parent", "child", "weight"]
    assert len(read_tsv(out / "league.tsv")) == 8 * 4
    assert (
        read_tsv(out / "cross_ranks.tsv").feature.tolist()
        == read_tsv(out / "signature.tsv").feature.tolist()
    )
    assert {"interdependencies", "method_curves_published"} <= {
        path.stem for path in out.glob("figures/*")
    }
    page = (out / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    process = run_tbio(
        tmp_path, "predict", "run=my run", "input=données (1), a=b.csv", "samples=it's.csv"
    )
    assert process.stdout.splitlines()[1].startswith("P01\tno\t")


def test_multirun_supports_three_classes(tmp_path, wine):
    wine[0].assign(cultivar=wine[1]).add_prefix("w", axis=0).to_csv(tmp_path / "wine.csv")
    run_tbio(
        tmp_path,
        "-m",
        "data.expression=wine.csv",
        "data.label=cultivar",
        "seed=1,2",
        "cv.published_folds=5",
        "out=sweep",
    )
    summaries = [json.loads((tmp_path / f"sweep/{job}/summary.json").read_text()) for job in (0, 1)]
    assert [summary["seed"] for summary in summaries] == [1, 2]
    assert "probability_c2" in read_tsv(tmp_path / "sweep/0/predictions.tsv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.expression=absent.tsv", "data.label=x"], "absent.tsv: no such file"),
        (["data.samples=s.tsv"], "data.expression is not"),
        (["cv.folds=20"], "'AML' has 11 samples"),
        (["device=cuda:99"], "device=cuda:99 is not available"),
        (["cv.repeats=many"], "many"),
        (["data.lable=x"], "data.lable"),
        (["predict", "run=nowhere", "input=x"], "no saved model"),
        (["prediction"], "neither a command"),
    ],
)
def test_invalid_input_prints_one_error(tmp_path, arguments, message):
    assert message in run_tbio(tmp_path, *arguments, succeeds=False).stderr


def test_help_does_not_import_torch(tmp_path):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tbio", "--help"], capture_output=True, text=True
    )
    assert "max_features: 500" in process.stdout
    assert "torch" not in process.stderr


@given(st.text("ab1 ,=()[]é'\"\\:", max_size=8))
def test_file_names_are_escaped_for_hydra(name):
    (argument,) = quote_overrides([f"data.samples=x{name}"])
    assert OverridesParser.create().parse_override(argument).value() == f"x{name}"


def test_curves_reach_tensorboard_before_the_run_ends(tmp_path):
    board = TensorBoardLogger(tmp_path)
    board(Curve("ifs", [1, 2], {"mcc": [0.25, 0.5]}))
    assert [
        event.value for event in EventAccumulator(str(tmp_path)).Reload().Scalars("ifs/mcc")
    ] == [0.25, 0.5]
    board.close()
