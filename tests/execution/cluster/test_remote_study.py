"""A client without a GPU has a worker with one run the study."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import tbio
from tbio.execution.device import list_gpus
from tbio.execution.runtime import Progress
from tests.execution.cluster.loopback import (
    start_loopback_cluster,
)

pytestmark = pytest.mark.skipif(bool(list_gpus()), reason="needs no GPU")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_loopback_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_process(has_gpu=True)
        yield cluster


def get_study_process_id(cluster, device):
    with closing(tbio.Runtime.create(device, cluster=cluster.address)) as runtime:
        return runtime.run_within_budget(lambda _: os.getpid())


def test_study_runs_on_worker_unless_cpu_is_requested(cluster):
    assert get_study_process_id(cluster, "auto") == cluster.processes[cluster.workers[0]].pid
    assert get_study_process_id(cluster, "cpu") == os.getpid()


def test_result_report_and_progress_reach_client(cluster, make_planted_cohort, tmp_path):
    events, options = [], {"ranker": tbio.MCFS(s=20), "max_features": 4, "half_samples": 0}
    runtime = tbio.Runtime.create(listeners=[events.append], cluster=cluster.address)
    with closing(runtime):
        actual = tbio.find_signature(
            *make_planted_cohort(), **options, runtime=runtime, out=tmp_path / "run"
        )
    expected = tbio.find_signature(*make_planted_cohort(), **options)
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions, check_exact=True)
    assert any(isinstance(event, Progress) for event in events)
    assert (tmp_path / "run" / "report.html").exists()


def test_input_error_reaches_client(cluster, make_planted_cohort):
    x, y = make_planted_cohort()
    with pytest.raises(tbio.InputError, match="class"):
        tbio.find_signature(x, [0] * len(y), cluster=cluster.address)


def test_study_ends_when_client_disconnects(cluster, tmp_path):
    def run_until_cancelled(runtime):
        try:
            while True:
                runtime.map(time.sleep, [0.05])
        finally:
            Path(tmp_path, "ended").touch()

    started = threading.Event()
    runtime = tbio.Runtime.create(listeners=[lambda _: started.set()], cluster=cluster.address)
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(runtime.run_within_budget, run_until_cancelled)
        with closing(runtime):
            assert started.wait(60)
        with pytest.raises(tbio.InputError, match="has ended"):
            study.result()
    deadline = time.monotonic() + 60
    while not (tmp_path / "ended").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (tmp_path / "ended").exists()
