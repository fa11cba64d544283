from functools import partial

import joblib
import pytest
import torch

import tbio
from tbio.execution import cgroup, device, memory, runtime

MB = 1 << 20


@pytest.fixture
def unusable_gpu(monkeypatch):
    """A GPU that is counted, but on which every allocation fails."""

    def fail_allocation(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "full", fail_allocation)
    device.probe_gpu.cache_clear()
    yield
    device.probe_gpu.cache_clear()


def test_auto_falls_back_to_cpu_with_one_line(unusable_gpu):
    with pytest.warns(UserWarning, match=r"^Using the CPU.*driver on your system is too old\.$"):
        assert tbio.Runtime.create("auto").device.type == "cpu"


def test_explicit_unusable_gpu_is_an_input_error(unusable_gpu):
    with pytest.raises(tbio.InputError, match=r"`device=cuda` is unusable: .* too old"):
        tbio.Runtime.create("cuda")


def test_tasks_run_in_full_precision_and_restore_the_setting(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    precisions = tbio.Runtime.create("cpu", 2).map(lambda _: matmul.fp32_precision, range(3))
    assert precisions == ["ieee"] * 3
    assert matmul.fp32_precision == "tf32"


def test_failed_cpu_allocation_retries_with_smaller_chunks():
    initial = tbio.Runtime.create("cpu", 1)

    def allocate(current):
        torch.empty(1 << 60 if current.chunk_bytes == initial.chunk_bytes else 1, dtype=torch.uint8)
        return current.chunk_bytes

    with pytest.warns(UserWarning, match="ran out of memory"):
        assert initial.run_within_budget(allocate) == initial.chunk_bytes // 4


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("mat1 and mat2 shapes cannot be multiplied", False),
    ],
)
def test_allocation_failures_are_distinguished_from_other_runtime_errors(message, expected):
    assert device.is_out_of_memory(RuntimeError(message)) == expected


@pytest.mark.parametrize(
    ("membership", "root", "limit_file", "usage_file", "counter", "unlimited"),
    [
        ("0::/slurm/job/step", "", "memory.max", "memory.current", "inactive_file", "max"),
        (
            "4:memory:/slurm/job/step\n1:cpu,cpuacct:/",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
            2**63 - 4096,
        ),
    ],
)
def test_free_memory_respects_the_limit_of_an_ancestor_cgroup(
    tmp_path, monkeypatch, membership, root, limit_file, usage_file, counter, unlimited
):
    for level, limit in (("slurm/job", 100 * MB), ("slurm/job/step", unlimited)):
        directory = tmp_path / root / level
        directory.mkdir(parents=True)
        (directory / limit_file).write_text(f"{limit}\n")
        (directory / usage_file).write_text(f"{70 * MB}\n")
        (directory / "memory.stat").write_text(f"anon 1\n{counter} {20 * MB}\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(cgroup, "MOUNT_DIRECTORY", tmp_path)
    monkeypatch.setattr(cgroup, "MEMBERSHIP_FILE", tmp_path / "membership")
    assert memory.get_used_and_free_bytes(torch.device("cpu"))[1] == 50 * MB


def test_default_workers_respect_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(runtime, "_count_cpus", runtime._count_cpus.__wrapped__)
    assert tbio.Runtime.create("cpu").workers == 3
