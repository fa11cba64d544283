"""Measuring a row: its input is made in one process, and each time is taken in a fork of that."""

from dataclasses import asdict
from functools import partial
from importlib import import_module

from experiments.benchmarks.row import Case, Peer, Row
from experiments.benchmarks.tables import TABLES
from experiments.benchmarks.timing import (
    MeasurementError,
    read_peak_gigabytes,
    run_in_subprocess,
    sample_worker_gigabytes,
    set_core_count,
    set_thread_count,
    time_repeatedly,
)

_KERNEL_TABLES = ("rankers", "models", "encoders")


def list_rows() -> list[tuple[str, Row]]:
    """Return (table name, row) pairs, ordered by input size: paper, large, small."""
    rows = [(name, row) for name in TABLES for row in import_module(f"{__package__}.{name}").ROWS]
    return sorted(rows, key=lambda entry: ("paper", "large", "small").index(entry[1].data.size))


def describe_row(table: str, row: Row, cores: int) -> dict:
    size = row.data.size
    metadata = {
        "table": table,
        "job": row.job,
        "input": str(row.data),
        "size": size,
        "cores": cores,
    }
    return metadata | {"targets": row.targets if size == "paper" else {}, "within": row.within}


def measure_row(table: str, row: Row, cores: int, with_peers: bool) -> dict:
    """A row's record. Whatever goes wrong is recorded as its ``status``."""
    one_core = cores > 1 and table in _KERNEL_TABLES and row.data.size == "paper"
    return describe_row(table, row, cores) | _try_measurement(
        partial(_measure_case, row, cores, one_core, with_peers)
    )


def prepare_case(row: Row) -> Case:
    # OpenMP hangs in the fork of a process that has used its threads.
    set_thread_count(1)
    return row.prepare(row.data)


def _try_measurement(work, timeout: float | None = None) -> dict:
    try:
        return run_in_subprocess(work, timeout)
    except MeasurementError as reason:
        return {"status": str(reason)}


def _measure_case(row: Row, cores: int, one_core: bool, with_peers: bool) -> dict:
    set_core_count(cores)
    case, timeout_factor = prepare_case(row), 2 if cores == 1 else 1
    with sample_worker_gigabytes() as samples:
        record = run_in_subprocess(partial(_time_tbio, case, cores), row.timeout * timeout_factor)
    record["gigabytes"] = max(record["gigabytes"], *samples)
    answer = record.pop("answer")
    if one_core and "seconds" in (
        single_core := _try_measurement(partial(_time_tbio, case, 1), 2 * row.timeout)
    ):
        record["one_core"] = single_core["seconds"]
    if with_peers:
        record["peers"] = {
            name: _try_measurement(
                partial(_time_peer, peer, answer, cores), row.peer_timeout * timeout_factor
            )
            for name, peer in case.peers.items()
        }
    return record


def _time_tbio(case: Case, cores: int) -> dict:
    set_core_count(cores)
    set_thread_count(cores)
    seconds, result = time_repeatedly(case.run)
    record = {"seconds": seconds, "gigabytes": read_peak_gigabytes(), "answer": case.answer(result)}
    return record | case.figures(result)


def _time_peer(peer: Peer, answer: object, cores: int) -> dict:
    set_thread_count(cores)
    return asdict(peer(answer))
