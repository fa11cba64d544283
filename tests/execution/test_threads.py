import multiprocessing
import threading

import pytest
import torch

from tbio import Runtime


def compute_squares(runtime, n=6):
    return runtime.map(lambda number: number**2, range(n))


def test_tasks_are_single_threaded_and_caller_thread_count_is_preserved():
    runtime, before = Runtime.create("cpu", 3), torch.get_num_threads()
    for _ in range(5):
        assert runtime.map(lambda _: torch.get_num_threads(), range(9)) == [1] * 9
        assert torch.get_num_threads() == before


def test_maps_nest_and_reuse_their_threads():
    runtime, before = Runtime.create("cpu", 2), threading.active_count()
    for _ in range(20):
        assert runtime.map(lambda n: sum(compute_squares(runtime, n)), [2, 3, 4]) == [1, 5, 14]
    assert threading.active_count() <= before + 6


def test_task_error_propagates_and_pool_stays_usable():
    runtime = Runtime.create("cpu", 2)
    with pytest.raises(ZeroDivisionError):
        runtime.map(lambda number: 1 / number, range(50))
    assert compute_squares(runtime) == [0, 1, 4, 9, 16, 25]


def test_forked_process_creates_its_own_thread_pool():
    runtime, context = Runtime.create("cpu", 2), multiprocessing.get_context("fork")
    expected, (parent_pipe, child_pipe) = compute_squares(runtime), context.Pipe()
    child = context.Process(target=lambda: child_pipe.send(compute_squares(runtime)), daemon=True)
    child.start()
    assert parent_pipe.poll(60)
    assert parent_pipe.recv() == expected


def test_host_work_of_a_gpu_runtime_gets_the_cpu_and_all_its_threads():
    assert Runtime(torch.device("cuda"), 1, 4 << 30).to_host() == Runtime.create("cpu")
    assert Runtime.create("cpu", 3).to_host().workers == 3
