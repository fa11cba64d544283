import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.benchmarks.tables import format_markdown, read_results

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
# Not in this process, whose threads would not survive a fork.
SCRIPT = """
import os, sys, time
from experiments import bench
from experiments.benchmarks import rankers
from experiments.benchmarks.inputs import SMALL
from experiments.benchmarks.row import Case, Row

def hanging(data):
    return Case(lambda: time.sleep(60))

def with_bad_peers(data):
    return Case(int, {"absent": lambda _: __import__("absent"), "dying": lambda _: os._exit(1)})

rankers.ROWS[:0] = [
    Row("trial, broken", lambda data: 1 / 0, SMALL),
    Row("trial, hanging", hanging, SMALL, timeout=0.1),
    Row("trial, peers", with_bad_peers, SMALL),
]
sys.argv[1:] = ["--size", "small", "--cores", "1", "--job", "trial|correlation|moments|FASTA"]
bench.main()
sys.argv.append("--resume")
bench.main()
"""


@requires_linux
def test_rows_are_recorded_once_and_failures_are_isolated(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
    lines = (tmp_path / "outputs/bench/results.jsonl").read_text().splitlines()
    broken, hanging, with_bad_peers, *successful = records = list(map(json.loads, lines))

    assert (broken["status"], hanging["status"]) == ("failed", "over 0.2 s")
    statuses = {name: peer["status"] for name, peer in with_bad_peers["peers"].items()}
    assert statuses == {"absent": "not installed", "dying": "failed"}
    assert [record["job"] for record in successful] == ["correlation", "moments", "FASTA"]
    for record in successful:
        (peer,) = record["peers"].values()
        assert record["gigabytes"] > 0
        assert peer["difference"] < 1e-6
    assert format_markdown(records).count("\n| ") == len(records) + 3


def test_table_marks_missed_targets_and_keeps_earlier_peer_results(tmp_path):
    peers = {
        "loop": {"seconds": 40, "extrapolated": False, "difference": 0},
        "Weka": {"seconds": 1234, "extrapolated": True, "difference": 3e-9},
        "bare": {"seconds": 3, "extrapolated": False, "difference": 0.02},
        "absent": {"status": "not installed"},
    }
    row = {"table": "models", "job": "SVM", "input": "50", "size": "paper", "cores": 2}
    row |= {"targets": {"loop": 50}, "within": None, "gigabytes": 0.314}
    records = [row | {"seconds": 9, "peers": peers}, row | {"seconds": 2, "one_core": 3}]
    (tmp_path / "results").write_text("\n".join(map(json.dumps, records)))

    *_, line = format_markdown(list(read_results(tmp_path / "results").values())).splitlines()
    assert line == (
        r"| SVM | 50 | 2 s | 0.31 GB | 3 s, **1.50x** | Weka\* 1,230 s, 617x, Δ 3e-9 "
        "| bare 3 s, **1.5x**, Δ 0.02 | loop 40 s, **20x**, Δ 0 | 50x loop |"
    )
