import pytest

import tbio
from tbio.execution.run_directory import open_run_directory

TABLES = ("signature", "interdependencies")


def complete_run(directory, text, overwrite=False, fail=False):
    with open_run_directory(directory, TABLES, overwrite=overwrite) as staging:
        (directory / "tensorboard").mkdir(exist_ok=True)
        (staging / "summary.json").write_text(text)
        if fail:
            raise KeyboardInterrupt


def test_results_are_replaced_only_with_overwrite_by_a_complete_run(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    complete_run(tmp_path, "first")
    with pytest.raises(tbio.InputError, match="overwrite=True"):
        complete_run(tmp_path, "second")
    with pytest.raises(KeyboardInterrupt):
        complete_run(tmp_path, "third", overwrite=True, fail=True)
    assert (tmp_path / "summary.json").read_text() == "first"
    complete_run(tmp_path, "fourth", overwrite=True)
    assert (tmp_path / "summary.json").read_text() == "fourth"
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "notes.txt",
        "summary.json",
        "tensorboard",
    ]


def test_interrupted_run_can_be_started_again(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        complete_run(tmp_path, "first", fail=True)
    complete_run(tmp_path, "second")
    assert (tmp_path / "summary.json").read_text() == "second"


def test_concurrent_runs_cannot_share_a_directory(tmp_path):
    with (
        open_run_directory(tmp_path, TABLES, overwrite=False),
        pytest.raises(tbio.InputError, match="Another run"),
    ):
        complete_run(tmp_path, "second")


def test_file_that_appears_during_a_run_is_not_replaced(tmp_path):
    def start_run():
        with open_run_directory(tmp_path, TABLES, overwrite=False) as staging:
            (staging / "signature.tsv").write_text("the run's")
            (tmp_path / "signature.tsv").write_text("mine")

    with pytest.raises(tbio.InputError, match=r"already holds signature\.tsv"):
        start_run()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_run_killed_during_cleanup_counts_as_finished(tmp_path):
    complete_run(tmp_path, "first")
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / ".unfinished/moving.json").write_text('{"files": ["summary.json"]}')
    with pytest.raises(tbio.InputError, match="already holds"):
        complete_run(tmp_path, "second")
    assert not [*tmp_path.glob(".*")]
