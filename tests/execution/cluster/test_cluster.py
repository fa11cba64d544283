import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import fields, replace
from hashlib import sha256

import pandas as pd
import pytest
import torch

import tbio
from tbio.execution import checkpoints
from tbio.execution.cluster import client, worker
from tbio.execution.runtime import Progress
from tbio.studies.cohort_simulation import simulate_cohorts
from tbio.studies.consensus.collection import build_cohort_collection
from tbio.studies.prioritize.simulation import simulate_genome
from tbio.studies.sequence_simulation import simulate_genes
from tests.execution.cluster.loopback import (
    HOST,
    LoopbackCluster,
    restrict_to_loopback,
    start_loopback_cluster,
)
from tests.interruption import read_result_files, run_until

FAST_OPTIONS = {"max_features": 6, "folds": 3, "published_folds": 3, "random_draws": 2}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_loopback_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def runtime(cluster):
    while len(cluster.workers) < 2:
        cluster.start_process()
    with closing(tbio.Runtime.create("cpu", cluster=cluster.address)) as runtime:
        yield runtime


@pytest.fixture
def submitted_tasks(monkeypatch):
    """The message of each task that the client submits."""
    messages, submit_tasks = [], client.Cluster._submit_tasks

    def record_submission(cluster, function_message, task_messages):
        messages.extend(task_messages)
        return submit_tasks(cluster, function_message, task_messages)

    monkeypatch.setattr(client.Cluster, "_submit_tasks", record_submission)
    return messages


def assert_same_tables(actual, expected):
    names = [f.name for f in fields(expected) if type(getattr(expected, f.name)) is pd.DataFrame]
    assert len(names) > 1
    for name in names:
        pd.testing.assert_frame_equal(
            *(getattr(r, name) for r in (actual, expected)), check_exact=True
        )
    assert (actual.held_out, actual.baselines) == (expected.held_out, expected.baselines)


def run_signature(planted, **options):
    ranker = tbio.MCFS(s=20)
    return tbio.find_signature(
        *planted(features=300), ranker, permutations=1, **FAST_OPTIONS, **options
    )


def run_compare(planted, **options):
    rankers = [tbio.Filter("relieff"), tbio.MRMR(), tbio.RankAggregate()]
    models = [tbio.SVM(), tbio.RandomForest(n_estimators=3)]
    return tbio.compare_methods(*planted(effect=1), rankers, models, **FAST_OPTIONS, **options)


def run_consensus(_, **options):
    simulation = simulate_cohorts(4, 2, 40, 600)
    fast_options = {"size": 20, "repeats": 1, "random_draws": 2, "permutations": 32}
    return tbio.find_consensus(
        simulation.cohorts,
        simulation.edges,
        gene_sets=simulation.gene_sets,
        **fast_options,
        **options,
    )


def run_prioritize(_, **options):
    simulation, selection = simulate_genome(600), tbio.TermSelection(max_features=4, folds=2)
    inputs = simulation.network, simulation.gene_sets, simulation.positives
    return tbio.prioritize_genes(
        *inputs, selection=selection, also=["count"], folds=3, cache=False, **options
    )


def run_sequence(_, **options):
    fast_options = {
        "features": ("codons",),
        "models": "logistic",
        "published_models": [],
        "folds": 3,
    }
    return tbio.classify_sequences(*simulate_genes(30, 40), **fast_options, **options)


@pytest.mark.parametrize(
    "study", [run_signature, run_compare, run_consensus, run_prioritize, run_sequence]
)
def test_cluster_tables_equal_local_tables(study, runtime, make_planted_cohort, submitted_tasks):
    # Small chunks split these small inputs into several tasks.
    runtime = replace(runtime, chunk_bytes=1 << 20)
    expected = study(make_planted_cohort, runtime=replace(runtime, cluster=None, workers=1))
    assert not submitted_tasks
    assert_same_tables(study(make_planted_cohort, runtime=runtime), expected)
    assert submitted_tasks


def test_tables_are_unchanged_after_worker_is_killed(cluster, runtime, make_planted_cohort):
    def kill_first_worker(event):
        should_kill = isinstance(event, Progress) and (event.stage, event.completed_count) == (
            stage,
            1,
        )
        if should_kill:
            cluster.kill_process(cluster.workers[0])

    stage = "ranking within folds"
    actual = run_signature(
        make_planted_cohort, runtime=replace(runtime, listeners=[kill_first_worker])
    )
    assert len(cluster.workers) == 1
    assert_same_tables(actual, run_signature(make_planted_cohort, device="cpu"))


def test_function_is_scattered_again_after_all_its_workers_are_killed(
    cluster, runtime, submitted_tasks
):
    def replace_workers(event):
        if event.completed_count == 1:
            for address in cluster.workers:
                cluster.kill_process(address)
            cluster.start_process()

    def negate_slowly(number):
        time.sleep(0.05)
        return -number

    runtime = replace(runtime, listeners=[replace_workers])
    assert runtime.map(negate_slowly, range(12)) == [-number for number in range(12)]
    assert len(submitted_tasks) > 12


def test_shared_input_is_not_copied_into_tasks_or_results(runtime, submitted_tasks):
    matrix = torch.zeros(300, 300)
    for value in (1, 2):
        matrix.add_(1)
        for shared, total in runtime.map(lambda row: (matrix, matrix[row].sum()), range(4)):
            assert shared is matrix
            assert total == 300 * value
    assert max(map(len, submitted_tasks)) < 100


def test_tasks_are_distributed_over_all_workers(cluster, runtime):
    process_ids = runtime.map(lambda _: time.sleep(0.05) or os.getpid(), range(8))
    assert set(process_ids) == {cluster.processes[address].pid for address in cluster.workers}


def test_nested_maps_run_on_the_worker_and_listeners_stay_on_the_client(cluster, runtime):
    events = []
    runtime = replace(runtime, listeners=[events.append])

    def list_process_ids(_):
        return {os.getpid(), *runtime.map(lambda _: os.getpid(), range(2))}

    expected = [{cluster.processes[address].pid} for address in cluster.workers]
    assert all(actual in expected for actual in runtime.map(list_process_ids, range(3)))
    assert events == [Progress("working", count, 3) for count in range(4)]
    assert runtime.map(list_process_ids, [0]) == [{os.getpid()}]


@pytest.mark.parametrize("kind", [tbio.InputError, torch.OutOfMemoryError, FileNotFoundError])
def test_task_error_propagates_to_caller(runtime, kind):
    def raise_error(task_index):
        raise kind(f"task {task_index}")

    with pytest.raises(kind, match="task 0"):
        runtime.map(raise_error, range(20))


def test_checkpointed_tasks_are_not_resubmitted(runtime, submitted_tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_TASK_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "BYTES_PER_SECOND", 1e15)
    for _ in range(2):
        with closing(checkpoints.FileCheckpointStore(tmp_path, "same")) as checkpoint_store:
            assert replace(runtime, checkpoint_store=checkpoint_store).map(abs, [-1, -2, -3]) == [
                1,
                2,
                3,
            ]
        assert len(submitted_tasks) == 3


def test_killed_command_resumes_and_writes_the_files_of_a_local_run(
    cluster, runtime, make_planted_cohort, tmp_path
):
    x, y = make_planted_cohort()
    x.join(y).to_csv(tmp_path / "x.csv")
    study = ["data.expression=x.csv", "data.label=label", "ranker=chi2", "device=cpu"]
    arguments = [*study, f"cluster={cluster.address}", "out=remote"]
    assert run_until(tmp_path, arguments, "models within folds").code < 0
    resumed, local = run_until(tmp_path, arguments), run_until(tmp_path, [*study, "out=local"])
    assert (resumed.code, local.code) == (0, 0)
    assert "Resuming" in resumed.stderr
    assert resumed.computed_count < local.computed_count / 2
    assert read_result_files(tmp_path / "remote") == read_result_files(tmp_path / "local") != {}


def test_sample_fingerprints_are_equal_across_processes():
    simulation = simulate_cohorts(2, 2, 40, 600)
    network = tbio.io.network.as_network(simulation.edges)
    cohort = build_cohort_collection(
        simulation.cohorts, network, tbio.Runtime.create("cpu")
    ).members[0]
    inputs = next(each for each in simulation.cohorts if each.name == cohort.name)
    assert (
        sha256(inputs.values.to_numpy(float)[0].tobytes()).hexdigest() in cohort.sample_fingerprints
    )


def test_worker_with_different_version_is_rejected(cluster, runtime):
    old = cluster.start_process(version="0.0.1")
    try:
        with pytest.raises(tbio.InputError, match=rf"{old} has tbio 0\.0\.1"):
            tbio.Runtime.create("cpu", cluster=cluster.address)
        with pytest.raises(tbio.InputError, match=rf"{old} has tbio 0\.0\.1"):
            runtime.map(time.sleep, [0.05] * 20)
    finally:
        cluster.kill_process(old)


def test_worker_without_client_device_type_is_rejected():
    with pytest.raises(tbio.InputError, match="has no GPU"):
        worker.require_compatible_worker("w", "same", 0, "same", "cuda")


def test_lost_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "CONNECT_TIMEOUT_SECONDS", 2)
    with (
        restrict_to_loopback(tmp_path / "refused.txt"),
        closing(LoopbackCluster(tmp_path)) as cluster,
    ):
        cluster.start_process()

        def kill_scheduler(event):
            if event.completed_count == 1:
                cluster.kill_process(cluster.address)

        runtime = tbio.Runtime.create("cpu", listeners=[kill_scheduler], cluster=cluster.address)
        with closing(runtime), pytest.raises(tbio.InputError, match="has ended"):
            runtime.map(time.sleep, [0.1] * 20)


def test_invalid_address_is_reported(monkeypatch):
    monkeypatch.setattr(client, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        address = f"tcp://{HOST}:{reserved.getsockname()[1]}"
        with pytest.raises(tbio.InputError, match=f"No Dask scheduler answers at .*{address}"):
            tbio.Runtime.create(cluster=address)
    for invalid in ("", "8786", HOST, True):
        with pytest.raises(tbio.InputError, match="tcp://HOST:PORT"):
            tbio.Runtime.create(cluster=invalid)


def test_missing_optional_dependency_is_reported(monkeypatch):
    monkeypatch.delitem(sys.modules, "tbio.execution.cluster.client")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tbio.InputError, match=r'pip install "\.\[cluster\]"'):
        tbio.Runtime.create(cluster="anywhere")


def test_local_run_does_not_import_dask():
    code = (
        "import sys, tbio, tbio.cli.run; tbio.Runtime.create().map(abs, [1, 2]); "
        "assert not {'dask', 'distributed', 'tbio.execution.cluster'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
