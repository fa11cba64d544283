"""The mock GPU changes PyTorch permanently, so these tests run it in subprocesses."""

import subprocess
import sys
from pathlib import Path

from experiments.cases import collect_cases

COUNTING_SCRIPT = """
import pytest, torch
from experiments.mock_gpu import use_mock_gpu

with use_mock_gpu(1) as counts:
    x = torch.ones(1000, device="cpu").to("mock_gpu")
    assert (counts.uploaded, counts.synchronizations, counts.launches) == (4000, 1, 0)
    y = (x + 1).view(10, 100).mul_(2)
    assert (counts.synchronizations, counts.launches, counts.peak) == (1, 2, 8000)
    assert len(y[y > 0]) == 1000 and y.sum().item() == 4000 and counts.synchronizations == 3
    assert y.cpu().numpy().shape == (10, 100) and counts.downloaded == 4000
    for invalid_call in (lambda: x + torch.ones(1000), lambda: torch.ones(3)[x.long()], x.numpy):
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            invalid_call()
print("counted")
"""


def run_python(*arguments):
    command, root = [sys.executable, *arguments], Path(__file__).parents[2]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_mock_gpu_counts_operations_and_rejects_mixed_devices():
    assert run_python("-c", COUNTING_SCRIPT) == "counted\n"


def test_all_cases_match_cpu_on_mock_gpu():
    stdout = run_python("-m", "experiments.gpu_check", "--device", "mock_gpu", "--small")
    assert stdout.count(" ok (") == len(collect_cases())
