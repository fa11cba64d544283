"""The file of results, and its Markdown tables."""

import json
from pathlib import Path

from experiments.benchmarks.row import SIZES

TABLES = ("rankers", "models", "encoders", "readers", "commands", "studies", "formulas")
ORIGINALS = ("rmcfs", "Weka", "praznik", "e1071", "rpart", "class", "glmnet")
MIN_PEER_SPEEDUP, MIN_PARALLEL_SPEEDUP = 2, 1.7


def get_record_key(record: dict) -> tuple:
    return record["job"], record["input"], record["cores"]


def read_results(path: Path) -> dict[tuple, dict]:
    """Each row's last record. One without peers keeps those of the record before it."""
    results: dict[tuple, dict] = {}
    for record in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        results[get_record_key(record)] = {
            "peers": results.get(get_record_key(record), {}).get("peers", {})
        } | record
    return results


def format_number(value: float) -> str:
    """Two significant digits, or three from 100."""
    return f"{float(f'{value:.{2 if value < 100 else 3}g}'):,.10g}"


def _format_bold(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text


def _format_peer(name: str, record: dict) -> str:
    peer = record["peers"][name]
    if "seconds" not in peer:
        return f"{name}: {peer['status']}"
    parts = [name + "\\*" * peer["extrapolated"] + f" {format_number(peer['seconds'])} s"]
    if "seconds" in record:
        ratio = peer["seconds"] / record["seconds"]
        parts.append(
            _format_bold(
                f"{format_number(ratio)}x", ratio < record["targets"].get(name, MIN_PEER_SPEEDUP)
            )
        )
    if peer["difference"] is not None:
        parts.append(f"Δ {peer['difference']:.1g}".replace("e-0", "e-"))
    return ", ".join(parts)


def format_cells(record: dict) -> dict[str, str]:
    """A row's cells by their headings, without the empty ones."""
    row = {"Job": record["job"], "Input": record["input"]}
    if "seconds" not in record:
        row["tbio"] = _format_bold(record["status"], True)
    else:
        seconds = record["seconds"]
        row["tbio"] = _format_bold(
            f"{format_number(seconds)} s", seconds > (record["within"] or seconds)
        )
        row["Memory"] = f"{format_number(record['gigabytes'])} GB"
    if "one_core" in record:
        speedup = record["one_core"] / seconds
        missed = speedup < MIN_PARALLEL_SPEEDUP * record["cores"] / 2
        row["One core"] = (
            f"{format_number(record['one_core'])} s, {_format_bold(f'{speedup:.2f}x', missed)}"
        )
    if "computing" in record:
        is_io_bound = record["reading"] + record["writing"] > record["computing"]
        for stage in ("reading", "computing", "writing"):
            missed = is_io_bound and stage != "computing"
            row[stage.title()] = _format_bold(f"{format_number(record[stage])} s", missed)
    if "auroc" in record:
        row["Held-out AUROC"] = f"{record['auroc']:.2f}"

    peers = {n: p for n, p in record.get("peers", {}).items() if p.get("status") != "not installed"}
    names = sorted(peers, key=lambda name: peers[name].get("seconds", float("inf")))
    peers_by_column = {
        "Original tool": [name for name in names if name in ORIGINALS],
        "Fastest peer": names[:1],
        "Other peers": [name for name in names[1:] if name not in ORIGINALS],
    }
    for heading, column_peers in peers_by_column.items():
        row[heading] = "; ".join(_format_peer(name, record) for name in column_peers)
    if row["Fastest peer"] and row["Fastest peer"] == row["Original tool"]:
        row["Fastest peer"] = "the same"
    targets = [f"{ratio}x {name}" for name, ratio in record["targets"].items()]
    row["Target"] = "; ".join(targets + [f"{record['within']} s"] * bool(record["within"]))
    return {heading: cell for heading, cell in row.items() if cell}


_HEADINGS = (
    *("Job", "Input", "tbio", "Memory", "One core", "Reading", "Computing", "Writing"),
    *("Held-out AUROC", "Original tool", "Fastest peer", "Other peers", "Target"),
)


def format_markdown(records: list[dict]) -> str:
    jobs = list(dict.fromkeys(record["job"] for record in records))
    records = sorted(
        records, key=lambda entry: (jobs.index(entry["job"]), SIZES.index(entry["size"]))
    )
    lines = []
    for table in TABLES:
        if rows := [format_cells(record) for record in records if record["table"] == table]:
            headings = [name for name in _HEADINGS if any(name in row for row in rows)]
            body = [headings, *([row.get(name, "") for name in headings] for row in rows)]
            head, *rest = (f"| {' | '.join(line)} |" for line in body)
            lines += [f"### {table.title()}", "", head, "|---" * len(headings) + "|", *rest, ""]
    return "\n".join(lines)
