import hashlib
import json
import os
from signal import SIGINT, SIGKILL

import pytest

from tests.interruption import read_result_files, run_until

STUDY = [
    *("data.expression=~cohort, é [1].csv", "data.label=label", "ranker=mcfs", "ranker.s=20"),
    *("cv.folds=3", "cv.published_folds=3", "baselines.random_draws=3", "workers=2"),
]
COMMAND = [*STUDY, "out=run"]


def write_cohort(directory, planted, seed=0):
    x, y = planted(30, 20, seed=seed)
    x.assign(label=y).to_csv(directory / "~cohort, é [1].csv", float_format="%06.3f")
    return directory / "~cohort, é [1].csv"


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory, make_planted_cohort):
    directory = tmp_path_factory.mktemp("whole")
    write_cohort(directory, make_planted_cohort)
    outcome = run_until(directory, COMMAND)
    assert outcome.code == 0, outcome.stderr
    return directory / "run", outcome.computed_count


def assert_same_outputs_without_temporary_files(directory, expected):
    assert read_result_files(directory) == read_result_files(expected)
    assert {path.name for path in directory.iterdir()} == {path.name for path in expected.iterdir()}
    assert len([*directory.glob("tensorboard/*")]) == len([*expected.glob("tensorboard/*")])


def test_run_records_inputs_and_leaves_no_temporary_files(uninterrupted_run):
    summary = json.loads((uninterrupted_run[0] / "summary.json").read_text())
    content = (uninterrupted_run[0].parent / "~cohort, é [1].csv").read_bytes()
    assert [each["sha256"] for each in summary["inputs"]] == [hashlib.sha256(content).hexdigest()]
    assert {"tbio", "python", "torch"} <= set(summary["versions"])
    assert not [*uninterrupted_run[0].rglob(".*")]


def test_repeatedly_killed_run_resumes_to_identical_tables(
    tmp_path, make_planted_cohort, uninterrupted_run
):
    write_cohort(tmp_path, make_planted_cohort)
    for point, signal_number in [
        ("ranking all samples", SIGKILL),
        ("ranking within folds", SIGINT),
        ("models within folds", SIGKILL),
        ("baselines", SIGINT),
        ("writing", SIGKILL),
        ("moving ranking.tsv", SIGINT),
        ("moving summary.json", SIGKILL),
    ]:
        stopped = run_until(tmp_path, COMMAND, point, signal_number)
        assert stopped.code == {SIGKILL: -SIGKILL, SIGINT: 130}[signal_number], stopped.stderr
        assert not (tmp_path / "run/summary.json").exists()
    resumed = run_until(tmp_path, COMMAND)
    assert "Resuming run" in resumed.stderr
    assert resumed.computed_count == 0 < uninterrupted_run[1]
    assert_same_outputs_without_temporary_files(tmp_path / "run", uninterrupted_run[0])


def test_same_command_resumes_default_output_directory(
    tmp_path, make_planted_cohort, uninterrupted_run
):
    write_cohort(tmp_path, make_planted_cohort)
    run_until(tmp_path, STUDY, "models within folds")
    (stopped,) = tmp_path.glob("outputs/*/*")
    stopped = stopped.rename(stopped.with_name("earlier"))
    assert 0 < run_until(tmp_path, STUDY).computed_count < uninterrupted_run[1]
    assert [*tmp_path.glob("outputs/*/*")] == [stopped]
    assert_same_outputs_without_temporary_files(stopped, uninterrupted_run[0])


@pytest.mark.parametrize("change", ["input", "ranker.u=2", "workers=1"])
def test_checkpoints_of_a_different_run_are_ignored(
    tmp_path, make_planted_cohort, uninterrupted_run, change
):
    path = write_cohort(tmp_path, make_planted_cohort, seed=int(change == "input"))
    before = path.stat()
    run_until(tmp_path, COMMAND + [change] * (change != "input"), "baselines")
    write_cohort(tmp_path, make_planted_cohort)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_until(tmp_path, COMMAND).computed_count == uninterrupted_run[1]
    assert_same_outputs_without_temporary_files(tmp_path / "run", uninterrupted_run[0])


def test_full_disk_is_reported_and_run_resumes(tmp_path, make_planted_cohort, uninterrupted_run):
    write_cohort(tmp_path, make_planted_cohort)
    for limit in (10_000, 2000):
        full = run_until(tmp_path, COMMAND, max_file_bytes=limit)
        assert full.code == 2
        assert "Free some space, and run the same command" in full.stderr
    assert run_until(tmp_path, COMMAND).computed_count < uninterrupted_run[1]
    assert_same_outputs_without_temporary_files(tmp_path / "run", uninterrupted_run[0])


def test_sweep_skips_finished_jobs(tmp_path, make_planted_cohort, uninterrupted_run):
    write_cohort(tmp_path, make_planted_cohort)
    run_until(tmp_path, ["-m", *COMMAND, "seed=1"])
    assert run_until(tmp_path, ["-m", *COMMAND, "seed=1,0"]).computed_count == uninterrupted_run[1]
    assert (
        read_result_files(tmp_path / "run/1")
        == read_result_files(uninterrupted_run[0])
        != read_result_files(tmp_path / "run/0")
    )
    assert "already holds" in run_until(tmp_path, ["-m", *COMMAND, "seed=2"]).stderr
