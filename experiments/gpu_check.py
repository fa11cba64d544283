"""Check every kernel on CUDA against two CPU cores, and time both.

With ``--device mock_gpu``, count each kernel's operations on the mock GPU instead.
"""

import argparse
import sys
import time
import traceback

import numpy as np
import torch

from experiments.cases import Case, collect_cases

CPU_CORES, TARGET_SPEEDUP = 2, 30
# Below this on the CPU, a case is too small to fill a GPU, and only its answers count.
MIN_CPU_SECONDS = 0.5
MAX_LOCATIONS_SHOWN = 6


def time_case(case: Case, device: str, full: bool) -> tuple[np.ndarray, float]:
    """Cases return arrays on the host, so the device has finished when they do."""
    start = time.perf_counter()
    return case.run(device, full), time.perf_counter() - start


def benchmark_case(case: Case, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, str]:
    case.run(options.device, options.full)  # makes the inputs, and loads the CUDA libraries
    actual, seconds = time_case(case, options.device, options.full)
    expected, cpu_seconds = time_case(case, "cpu", options.full)
    speedup = cpu_seconds / seconds
    line = f"{seconds:7.3f} s, CPU {cpu_seconds:7.3f} s, {speedup:5.1f}x"
    if options.full and case.seconds:
        line += f", {'meets' if seconds <= case.seconds else 'MISSES'} {case.seconds:g} s"
    elif options.full and case.problems and cpu_seconds > MIN_CPU_SECONDS:
        line += f", {'meets' if speedup >= TARGET_SPEEDUP else 'MISSES'} {TARGET_SPEEDUP}x"
    return actual, expected, line


def count_operations(case: Case, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, str]:
    from experiments.mock_gpu import use_mock_gpu

    expected = case.run("cpu", options.full)
    with use_mock_gpu(options.gigabytes, locate=options.where) as counts:
        actual = case.run(options.device, options.full)
    if counts.unordered_sums:
        lines = ", ".join(counts.locations["unordered_sums"]) or "lines that --where names"
        raise RuntimeError(f"CUDA would round differently in each run, at {lines}.")
    line = f"{counts.launches:9,} launches, {counts.synchronizations:6,} synchronizations"
    if options.full and case.problems:
        per_problem = counts.launches / case.problems, counts.synchronizations / case.problems
        line += " ({:.2g} and {:.2g} a problem)".format(*per_problem)
    sizes = (size / 2**20 for size in (counts.uploaded, counts.downloaded, counts.peak))
    line += ", MB: {:,.0f} up, {:,.0f} down, {:,.0f} at most".format(*sizes)
    for kind, locations in counts.locations.items():
        summary = ", ".join(
            f"{location} {n:,}" for location, n in locations.most_common(MAX_LOCATIONS_SHOWN)
        )
        line += f"\n  {kind}: {summary}"
    return actual, expected, line


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mock_gpu or cpu")
    parser.add_argument("--cases", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--small", dest="full", action="store_false", help="on tiny inputs")
    parser.add_argument("--gigabytes", type=float, default=16, help="of the mock GPU")
    parser.add_argument("--where", action="store_true", help="name the lines behind the counts")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    is_cuda = options.device.startswith("cuda")
    if is_cuda and not torch.cuda.is_available():
        print(f"No GPU: PyTorch {torch.__version__} sees no CUDA device, so nothing was checked.")
        return
    torch.set_num_threads(min(CPU_CORES, torch.get_num_threads()))
    device_name = torch.cuda.get_device_name(options.device) if is_cuda else options.device
    print(f"{device_name} against {torch.get_num_threads()} CPU cores, PyTorch {torch.__version__}")
    check, failed = count_operations if options.device == "mock_gpu" else benchmark_case, []
    for name, case in collect_cases().items():
        if not any(part.lower() in name.lower() for part in options.cases):
            continue
        try:
            actual, expected, line = check(case, options)
        except Exception:  # One broken kernel must not hide the state of the others.
            traceback.print_exc()
            failed.append(name)
            continue
        agrees = np.allclose(actual, expected, rtol=0, atol=case.tolerance, equal_nan=True)
        failed += [] if agrees else [name]
        difference = f"{np.nanmax(np.abs(actual - expected)):.0e} of {case.tolerance:.0e}"
        print(f"{name:30} {'ok' if agrees else 'WRONG'} ({difference}) {line}", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
