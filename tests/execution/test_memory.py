import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.execution import memory
from tbio.settings.common import parse_budget

CPU, MB = torch.device("cpu"), 1 << 20


@pytest.fixture
def mock_memory(monkeypatch):
    def set_memory(held, free):
        monkeypatch.setattr(memory, "get_used_and_free_bytes", lambda _: (held * MB, free * MB))

    return set_memory


@pytest.mark.parametrize("text", ["1.5GB", "1.5 gb", "1.5G", "1536M", "1536MiB", " 1536 MB "])
def test_budget_units_are_parsed(text):
    assert parse_budget(text) == 1536 * MB


@pytest.mark.parametrize("text", ["8", 8, "", "lots", "-1GB", "1,5GB"])
def test_malformed_budget_is_rejected(text):
    with pytest.raises(tbio.InputError, match="such as 8GB"):
        tbio.Runtime.create("cpu", memory=text)


@given(st.integers(16, 10**5), st.integers(16, 10**5), st.integers(1, 256))
def test_chunk_plan_uses_between_half_and_all_available_memory(mock_memory, free, allowed, threads):
    mock_memory(500, free)
    workers, chunk = memory.compute_chunk_plan(
        CPU, (500 + allowed) * MB, threads, memory.CPU_CHUNK_BYTES
    )
    used, available_bytes = workers * chunk * memory.CHUNKS_PER_TASK, min(free, allowed) * MB
    assert 1 <= workers <= threads
    assert used <= available_bytes
    assert 2 * used > available_bytes or chunk == memory.CPU_CHUNK_BYTES


def test_budget_below_resident_memory_is_rejected():
    with pytest.raises(tbio.InputError, match=r"memory=0\.0488GB` is too little"):
        tbio.Runtime.create("cpu", memory="50MB")


def test_chunk_plan_follows_free_memory_at_stage_start(mock_memory):
    def run_stages(runtime):
        chunk_plans = []
        for free in (4096, 300, 70, 1, 4096):
            mock_memory(500, free)
            with runtime.enter_stage(f"stage {len(chunk_plans)}") as stage:
                chunk_plans.append((stage.workers, stage.chunk_bytes // MB))
        return chunk_plans

    mock_memory(500, 4096)
    actual = tbio.Runtime.create("cpu", 2).run_within_budget(run_stages)
    assert actual == [(2, 32), (2, 8), (1, 4), (1, 1), (2, 32)]


def test_result_is_independent_of_memory_budget(mock_memory, make_planted_cohort):
    def compute_predictions(budget):
        runtime = tbio.Runtime.create("cpu", 2, memory=budget)
        return tbio.find_signature(
            *make_planted_cohort(), folds=3, random_draws=2, runtime=runtime
        ).predictions

    mock_memory(500, 4096)
    pd.testing.assert_frame_equal(
        compute_predictions("520MB"), compute_predictions(None), check_exact=True
    )
