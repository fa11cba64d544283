import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from sklearn.model_selection import StratifiedKFold

import tbio
from tbio.execution import runtime as runtime_module
from tbio.execution.checkpoints import MIN_TASK_SECONDS, FileCheckpointStore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks workers.")


@pytest.fixture
def runtime():
    return tbio.Runtime.create("cpu", 2).plan_workers(60)


def get_process_id(_task):
    return os.getpid()


def test_long_job_runs_in_processes_and_short_job_in_threads(runtime):
    process_ids = runtime.map(get_process_id, range(4))
    assert os.getpid() not in process_ids
    assert not any(map(psutil.pid_exists, process_ids))
    assert runtime.plan_workers(0.1).map(get_process_id, range(4)) == [os.getpid()] * 4


@pytest.mark.parametrize(("cpu_seconds", "expected"), [(0.1, 2), (2, 10), (1000, 64)])
def test_worker_count_grows_with_duration(cpu_seconds, expected):
    runtime = tbio.Runtime(torch.device("cpu"), workers=64, chunk_bytes=1 << 20)
    assert runtime.plan_workers(cpu_seconds).workers == expected


def test_results_keep_order_values_and_strides(runtime):
    x = torch.arange(12.0).view(3, 4)
    for factor, result in enumerate(runtime.map(lambda factor: (x * factor).T, range(5))):
        assert result.equal(x.T * factor)
        assert result.stride() == (1, 4)


def test_only_main_thread_outside_tasks_forks(runtime):
    def runs_nested_map_locally(_task):
        return runtime.map(get_process_id, range(2)) == [os.getpid()] * 2

    assert all(runtime.map(runs_nested_map_locally, range(2)))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(runs_nested_map_locally, None).result()


def test_warnings_reach_caller(runtime):
    with pytest.warns(UserWarning, match="task 1"):
        runtime.map(lambda index: index and warnings.warn(f"task {index}", stacklevel=1), range(2))


def test_error_ends_running_workers(runtime):
    children = psutil.Process().children()
    with pytest.raises(ZeroDivisionError):
        runtime.map(lambda index: 1 / index and signal.pause(), range(2))
    assert psutil.Process().children() == children


def test_killed_worker_is_retried_with_smaller_chunks(runtime):
    def run_study(attempt):
        def run_task(index):
            if attempt.chunk_bytes == runtime.chunk_bytes:
                os.kill(os.getpid(), signal.SIGKILL)
            return index

        return attempt.map(run_task, range(3))

    with pytest.warns(UserWarning, match="ran out of memory"):
        assert runtime.run_within_budget(run_study) == [0, 1, 2]


def test_workers_exit_when_parent_is_killed():
    script = (
        "import os, signal, tbio\n"
        "def wait(_): os.write(1, b'started\\n'); signal.pause()\n"
        "tbio.Runtime.create('cpu', 2).plan_workers(60).map(wait, range(2))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        parent.kill()
        # The end of the output means that no worker holds the pipe.
        assert parent.communicate(timeout=60)[0] == b""


def test_workers_store_checkpoints(runtime, tmp_path):
    def run_task(_task):
        time.sleep(2 * MIN_TASK_SECONDS)
        return os.getpid()

    store = FileCheckpointStore(tmp_path, "run")
    runtime = replace(runtime, checkpoint_store=store)
    expected = runtime.map(run_task, range(3))
    store.rewind()
    assert runtime.map(run_task, range(3)) == expected


def test_mcfs_and_svm_results_equal_those_of_threads(monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(40, 60)), np.arange(40) % 2

    def compute_results():
        curve = tbio.ifs_curve(tbio.SVM(), x, y, StratifiedKFold(20))
        return np.r_[tbio.MCFS(s=40).fit(x, y).scores_, curve["auroc"]]

    expected = compute_results()
    monkeypatch.setattr(runtime_module, "MIN_PROCESS_JOB_SECONDS", 0)
    monkeypatch.setattr(
        tbio.Runtime, "create", lambda *_: tbio.Runtime(torch.device("cpu"), 2, 1 << 20)
    )
    np.testing.assert_array_equal(compute_results(), expected)
