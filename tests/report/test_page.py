from functools import partial

from tbio.report.figures import plot_paired_bars
from tbio.report.page import Section, write_page


def test_outputs_do_not_depend_on_the_worker_count(tmp_path):
    sections = [
        Section(name, ["", "text"], (name, partial(plot_paired_bars, [name], {"a": 1, "b": 2})))
        for name in ("first", "second")
    ]
    outputs = []
    for workers in (1, 2):
        (directory := tmp_path / str(workers)).mkdir()
        write_page(directory, sections, workers, title="Title", verdict=[], caveats=[])
        outputs.append({path.name: path.read_bytes() for path in directory.rglob("*.*")})
    assert outputs[0] == outputs[1]
    assert b">second<" in outputs[1]["second.svg"]
    assert b"<p></p>" not in outputs[1]["report.html"]
