import hashlib
import io
import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import tbio
from tbio.cli.inputs import InputFiles
from tbio.data.ranking import Ranking
from tbio.execution import checkpoints
from tbio.execution.checkpoints import FileCheckpointStore
from tbio.execution.provenance import compute_fingerprint
from tbio.execution.runtime import Runtime
from tbio.execution.serialization import deserialize_result, serialize_result


@pytest.fixture
def run_with_checkpoints(tmp_path, monkeypatch):
    """Run a function as one attempt of a run, with every task checkpointed."""
    monkeypatch.setattr(checkpoints, "MIN_TASK_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "BYTES_PER_SECOND", 1e15)

    def run_once(run_job, name="run", workers=1):
        with closing(FileCheckpointStore(tmp_path / "checkpoints", name)) as checkpoint_store:
            return replace(
                Runtime.create("cpu", workers), checkpoint_store=checkpoint_store
            ).run_within_budget(run_job)

    return run_once


def test_results_round_trip_with_types_and_layout():
    tensor = torch.rand(2, 3, 4).permute(2, 0, 1)
    frame = pd.DataFrame(
        {"gene": ["NA", None], "n": np.int8([1, 2]), "any": [None, (1, "a")]}, pd.Index([7, 7])
    )
    plain = [None, True, 2**70, 0.1, float("inf"), "é", {1: ("a",)}, np.float32(0.1), np.str_("x")]
    array = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    inputs = Ranking(tensor, torch.tensor(3), 1), frame, pd.DataFrame({"mcc": []}), array, plain
    actual = deserialize_result(serialize_result(inputs, 1e6))
    assert actual[0].scores.equal(tensor)
    assert actual[0].scores.stride() == tensor.stride()
    assert (type(actual[0]), actual[0].order.shape) == (Ranking, ())
    for index in (1, 2):
        pd.testing.assert_frame_equal(actual[index], inputs[index], check_index_type=True)
    assert (actual[3].tolist(), actual[3].strides) == (array.tolist(), array.strides)
    assert repr(actual[4]) == repr(plain)


@pytest.mark.parametrize(
    "result",
    # A set may hold hashes, which differ between processes.
    [len, {1}, frozenset([1]), pd.Series([1], dtype="category"), torch.zeros(10**6)],
    ids=lambda result: type(result).__name__,
)
def test_large_or_non_data_results_are_not_checkpointed(result):
    assert serialize_result([result], 1e6) is None


@pytest.mark.parametrize(
    "name", [("os", "system"), ("tbio.execution.runtime", "ThreadPoolExecutor")]
)
def test_deserialization_builds_only_tbio_dataclasses(name):
    stream, tree = io.BytesIO(), json.dumps(["dataclass", *name, ["dict"]])
    np.savez(stream, np.frombuffer(tree.encode(), np.uint8))
    with pytest.raises(TypeError):
        deserialize_result(hashlib.sha256(stream.getvalue()).digest() + stream.getvalue())


@pytest.mark.parametrize("workers", [1, 3])
def test_nested_and_repeated_maps_each_get_their_own_results(run_with_checkpoints, workers):
    computed = []

    def run_job(runtime):
        def run_inner_task(number):
            computed.append(number)
            return -number

        def run_outer_task(first):
            # A function cannot be serialized, so only the inner tasks are checkpointed.
            return len, [
                runtime.to_silent().map(run_inner_task, [index, index + 1])
                for index in (first, first + 2)
            ]

        return [
            [actual for _, actual in runtime.map(run_outer_task, [index, index + 4])]
            for index in (0, 8)
        ]

    expected = (-np.arange(16)).reshape(2, 2, 2, 2).tolist()
    assert (
        run_with_checkpoints(run_job, workers=workers)
        == run_with_checkpoints(run_job, workers=workers)
        == expected
    )
    assert sorted(computed) == list(range(16))


def test_in_place_task_is_never_skipped(run_with_checkpoints):
    calls = []
    for _ in range(2):
        run_with_checkpoints(lambda runtime: runtime.map(calls.append, [1]))
    assert calls == [1, 1]


def test_checkpoints_survive_one_run_with_other_settings(run_with_checkpoints):
    def compute_result(value, name):
        return run_with_checkpoints(lambda runtime: runtime.map(lambda _: value, [0]), name)[0]

    assert [compute_result(*turn) for turn in enumerate("aba")] == [0, 1, 0]


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b.replace(b"AAAA", b"AABA")])
def test_corrupted_checkpoints_are_recomputed(run_with_checkpoints, tmp_path, damage):
    def run_job(runtime):
        return runtime.map(str.upper, ["aaaaaaaa"])

    run_with_checkpoints(run_job)
    (path,) = tmp_path.glob("checkpoints/run/*")
    content = path.read_bytes()
    path.write_bytes(damage(content))
    assert run_with_checkpoints(run_job) == ["AAAAAAAA"]
    assert path.read_bytes() == content


def test_checkpoint_store_size_is_bounded(run_with_checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_CHECKPOINT_BYTES", 1 << 20)
    run_with_checkpoints(lambda runtime: runtime.map(torch.ones, [10_000] * 200))
    assert 1 << 18 < sum(path.stat().st_size for path in tmp_path.glob("*/run/*")) < 1 << 20


def test_files_of_a_cohort_table_count_as_inputs(write_file):
    table = write_file(
        "cohorts.tsv", "name\tfile\tphenotype_column\tsamples_file\na\tx.tsv\ty\ts.tsv\n"
    )
    settings, actual = {"data": {"cohorts": str(table)}}, set()
    for name, text in [("x.tsv", "1"), ("x.tsv", "2"), ("s.tsv", "1"), ("s.tsv", "2")]:
        write_file(name, text)
        actual.add(compute_fingerprint(settings, InputFiles(settings).collect_provenance()))
    assert len(actual) == 4
    files = InputFiles(settings)
    write_file("x.tsv", "longer")
    with pytest.raises(tbio.InputError, match="changed while"):
        files.collect_provenance()


def test_out_of_memory_retries_with_smaller_chunks_and_same_result(
    run_with_checkpoints, make_planted_cohort, monkeypatch
):
    def run_job(runtime):
        return tbio.find_signature(
            *make_planted_cohort(30, 20),
            "correlation",
            "svm",
            folds=3,
            random_draws=2,
            runtime=runtime,
        )

    expected, rankings = run_job(Runtime.create("cpu", 1)), []
    score_batch, build_batch = tbio.SVM.score_batch, tbio.data.dataset.Dataset.build_training_batch

    def score_or_raise_oom(model, data, batch, runtime):
        if runtime.stage_name == "models within folds" and runtime.chunk_bytes > 4 << 20:
            raise torch.OutOfMemoryError
        return score_batch(model, data, batch, runtime)

    def record_masks(data, masks, *executor):
        rankings.extend(tuple(mask.tolist()) for mask in masks if not mask.all())
        return build_batch(data, masks, *executor)

    monkeypatch.setattr(tbio.SVM, "score_batch", score_or_raise_oom)
    monkeypatch.setattr(tbio.data.dataset.Dataset, "build_training_batch", record_masks)
    with pytest.warns(UserWarning, match="ran out of memory") as warned:
        actual = run_with_checkpoints(run_job)
    assert len(warned) == 2
    assert len(rankings) == len(set(rankings)) > 0
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions)
    with pytest.warns(UserWarning, match="ran out of memory"):
        assert run_job(None).held_out == expected.held_out


@pytest.mark.filterwarnings("ignore:.*ran out of memory")
def test_persistent_out_of_memory_is_reported(run_with_checkpoints):
    def run_job(_):
        raise torch.OutOfMemoryError

    with pytest.raises(tbio.InputError, match="even with the smallest chunks"):
        run_with_checkpoints(run_job)
