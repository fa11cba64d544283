"""``tbio predict``: score new samples with a saved model."""

import sys
from pathlib import Path

from tbio.cli.options import parse_options
from tbio.errors import InputError
from tbio.filesystem import write_atomically
from tbio.settings.predictor import PredictCommand

_DESCRIPTION = """\
Writes the id, prediction and status of each sample or sequence of the input: label and
probability for classes, risk_score for survival, or prediction for a continuous outcome.
A sample outside the training distribution gets no prediction, and such a batch is refused."""


def run_command(arguments: list[str]) -> None:
    options = parse_options("predict", _DESCRIPTION, PredictCommand(), arguments)
    prevalence = None if options.prevalence is None else _parse_prevalence(options.prevalence)
    out = Path(options.out) if options.out else None
    if out and out.resolve() == Path(options.input).resolve():
        raise InputError(f"{out} is the input. Choose another out=FILE.")
    if out and out.exists() and not options.overwrite:
        raise InputError(
            f"{out} exists. Choose another out=FILE, or add overwrite=true to replace it."
        )

    from tbio.io.expression import ReadOptions
    from tbio.io.tables import write_table
    from tbio.predictor.scoring import parse_times, score_file
    from tbio.predictor.storage import load_predictor

    table = score_file(
        load_predictor(options.run),
        options.input,
        options.samples,
        {key: name for key in ("patient", "tissue") if (name := getattr(options, key))},
        rescale=options.rescale,
        prevalence=prevalence,
        times=parse_times(options.times),
        read_options=ReadOptions(options.orientation, options.feature_column, options.layer),
    )
    if out is None or (out.exists() and not out.is_file()):  # such as a pipe
        write_table(table, out or sys.stdout)
    else:
        with write_atomically(out.resolve()) as partial:
            write_table(table, partial)
        missing_count = (table["status"] != "ok").sum()
        remark = f" ({missing_count} without a prediction; see status)" if missing_count else ""
        print(f"Wrote {len(table)} predictions to {out}{remark}")


def _parse_prevalence(text: str) -> float | dict[str, float]:
    try:
        if ":" not in text:
            return float(text)
        pairs = (pair.rpartition(":") for pair in text.strip("{}").split(","))
        return {name.strip(): float(fraction) for name, _, fraction in pairs}
    except ValueError:
        raise InputError(
            f"prevalence={text} must be a fraction such as 0.1, or CLASS:FRACTION pairs "
            "separated by commas."
        ) from None
