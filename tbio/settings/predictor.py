"""The options of the commands that use a saved model."""

from typing import Annotated, ClassVar, Literal

from tbio.settings.base import Settings, declare
from tbio.settings.validation import File, Range


class ModelCommand(Settings):
    """What every command on a saved model takes."""

    REQUIRED: ClassVar[tuple[str, ...]] = ("run",)
    # The settings of shared groups that do not apply to the command.
    EXCLUDED: ClassVar[tuple[str, ...]] = ()

    run: File = declare("", "A run directory, or the directory of a saved model.")


class PredictCommand(ModelCommand):
    """``tbio predict``."""

    REQUIRED: ClassVar[tuple[str, ...]] = ("run", "input")

    input: File = declare("", "An expression matrix or, for a model of sequences, a FASTA file.")
    orientation: Literal["auto", "features_in_rows", "samples_in_rows"] = declare(
        "auto", "What the matrix's rows are, if the file is ambiguous."
    )
    feature_column: str | None = declare(None, "The matrix's column of feature ids, if ambiguous.")
    layer: str | None = declare(None, "The layer of an AnnData file, or raw; by default X.")
    out: File | None = declare(None, "The table to write; by default standard output.")
    overwrite: bool = declare(False, "Replace an existing output file.")
    rescale: bool = declare(
        False, "Give each feature its training mean and deviation; labels then need prevalence."
    )
    prevalence: str | None = declare(
        None, "The positive class's fraction in the population, or CLASS:FRACTION,CLASS:FRACTION."
    )
    times: str | None = declare(
        None, "For survival: the times at which to estimate it, such as 1,3,5, in training units."
    )
    samples: File | None = declare(None, "The sample sheet, for a model that combined tissues.")
    patient: str | None = declare(None, "Its column of patients; by default as in training.")
    tissue: str | None = declare(None, "Its column of tissues; by default as in training.")


class ServeCommand(ModelCommand):
    """``tbio serve``."""

    port: Annotated[int, Range(0, 65535)] = declare(8000, "The port; 0 takes any free one.")
    host: str = declare("127.0.0.1", "The address to listen on. There is no authentication.")
    max_mb: Annotated[float, Range(0.001, 10_000)] = declare(
        50.0, "Largest input in megabytes, after decompression."
    )
