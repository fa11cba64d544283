"""The inputs of every stage of a signature or comparison study."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import ArrayLike

from tbio.data.cohort import Cohort, as_frame
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.measured_genes import get_feature_symbols
from tbio.data.named_features import find_named_columns
from tbio.data.targets import Target
from tbio.estimator import create_nested_executor
from tbio.execution.runtime import Runtime
from tbio.preprocessing.covariates import encode_covariates
from tbio.settings.signature import SelectionSettings
from tbio.studies.preparation import find_forced_columns, prepare_validated_cohort


@dataclass(frozen=True)
class SelectionContext:
    """A cohort, its ``data`` on the compute device, and the study's settings."""

    cohort: Cohort
    data: Dataset
    settings: SelectionSettings

    @property
    def seed(self) -> int:
        return self.settings.random_state


def prepare_context(
    X: ArrayLike, y: Target, settings: SelectionSettings, runtime: Runtime, **columns: Any
) -> SelectionContext:
    """Prepare the cohort, copy it to the device, and resolve ``metric="auto"`` by its outcome."""
    if settings.data.exclude_features:
        names = as_frame(X).columns.astype(str)
        spellings = names, get_feature_symbols(names, columns.get("genes"))
        excluded = find_named_columns(settings.data.exclude_features, spellings, "exclude_features")
        settings = settings.with_keywords({"exclude_features": names[excluded].tolist()})
    executor = create_nested_executor(runtime.to_host(), 1)
    cohort = prepare_validated_cohort(X, y, settings, executor=executor, **columns)
    metric = cohort.outcome.resolve_metric(settings.ifs.metric)
    resolved = settings.with_keywords({"metric": metric})
    data = replace(
        build_dataset(cohort, runtime.device), forced_columns=find_forced_columns(cohort, settings)
    )
    return SelectionContext(cohort, data, resolved)


def build_dataset(cohort: Cohort, device: torch.device) -> Dataset:
    """Return `Cohort.to_dataset`, with the encoded covariates and batches."""
    data = cohort.to_dataset(device)
    if cohort.covariates is not None:
        by_row = cohort.average_by_row(encode_covariates(cohort.covariates)[0])
        data = replace(data, covariates=as_tensor(by_row, device))
    if cohort.batch_codes is not None:
        data = replace(data, batches=as_tensor(cohort.batch_codes, device))
    return data
