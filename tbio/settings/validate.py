"""The settings of the validation study."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from tbio.errors import InputError
from tbio.settings.base import declare
from tbio.settings.common import Command, Scale, StudySettings
from tbio.settings.predictor import ModelCommand
from tbio.settings.signature import CohortFiles
from tbio.settings.validation import File, Probability


class ValidationSettings(StudySettings):
    """The settings of `evaluate_predictor`."""

    scale: Scale = declare(
        "auto", "Scale of the values; auto infers it from them.", key="data.scale"
    )
    positive_label: Any = declare(
        None, "The model's positive class, if its name differs here.", key="data.positive_label"
    )
    rescale: bool | Literal["auto"] = declare(
        "auto", "Standardise each gene within the cohort; auto does if the drift check fails."
    )
    positive_share: Probability | None = declare(
        None, "Known fraction of positives. Without it, rescaling gives ranking metrics only."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rescale and self.positive_share is not None:
            raise InputError("`positive_share` guides rescaling, so leave out `rescale=false`.")


class EvaluateCommand(ValidationSettings, Command, ModelCommand):
    """``tbio evaluate``."""

    REQUIRED: ClassVar[tuple[str, ...]] = ("run", "expression")
    EXCLUDED: ClassVar[tuple[str, ...]] = ("example", "gene_list", "cluster")

    out: File | None = declare(None, "Output directory; by default outputs/<date>/<time>.")
    files: CohortFiles = declare(CohortFiles(), key="data")
    names: Sequence[File] = declare(
        (), "Tables that map ids and old symbols to gene symbols.", key="data.names"
    )
