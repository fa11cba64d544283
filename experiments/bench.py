"""Time tbio beside its peers, in one run and on the same cores. Needs Linux."""

import argparse
import json
import os
import re
import time
from pathlib import Path

from experiments.benchmarks.row import OUTPUT_DIRECTORY, SIZES
from experiments.benchmarks.tables import (
    format_cells,
    format_markdown,
    get_record_key,
    read_results,
)

RESULTS_PATH = OUTPUT_DIRECTORY / "results.jsonl"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    add_option("--job", default="", help="a regular expression, sought in the lines of --list")
    add_option("--size", nargs="+", choices=SIZES, default=SIZES)
    add_option("--cores", type=int, default=len(os.sched_getaffinity(0)))
    add_option("--no-peers", action="store_true", help="keep the peers' times of an earlier run")
    add_option("--resume", action="store_true", help="skip the rows that have a record")
    add_option(
        "--results", type=Path, default=RESULTS_PATH, help="the file that records are added to"
    )
    add_option("--list", action="store_true", help="only name the rows")
    add_option("--tables", action="store_true", help="only print the results, as Markdown")
    options = parser.parse_args()
    if not 0 < options.cores <= len(os.sched_getaffinity(0)):
        parser.error(f"--cores must be from 1 to {len(os.sched_getaffinity(0))}")
    return options


def format_title(record: dict) -> str:
    return "{table}: {job}: {input}".format_map(record)


def main() -> None:
    options = parse_options()
    results = read_results(options.results)

    def is_selected(record: dict) -> bool:
        matches_options = record["size"] in options.size and record["cores"] == options.cores
        return matches_options and bool(re.search(options.job, format_title(record)))

    if options.tables:
        print(format_markdown(list(filter(is_selected, results.values()))))
        return

    from experiments.benchmarks.runner import describe_row, list_rows, measure_row

    for table, row in list_rows():
        metadata, start = describe_row(table, row, options.cores), time.perf_counter()
        if not is_selected(metadata) or (options.resume and get_record_key(metadata) in results):
            continue
        print(format_title(metadata), flush=True)
        if not options.list:
            record = measure_row(table, row, options.cores, not options.no_peers)
            options.results.parent.mkdir(parents=True, exist_ok=True)
            with options.results.open("a") as file:
                print(json.dumps(record, default=float), file=file)
            summary = " | ".join(list(format_cells(record).values())[2:])
            print(f"    {summary} (row: {time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
