"""TensorBoard: progress, curves, hyperparameters and final metrics."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from torch.utils.tensorboard import SummaryWriter

from tbio.execution.runtime import Curve, Event


class TensorBoardLogger:
    """A listener that creates its event file at the first event."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @cached_property
    def _writer(self) -> Any:
        return SummaryWriter(str(self._directory), max_queue=10_000)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Curve):
            # One record holds all the metrics of a step, as each costs a checksum in Python.
            tags = [f"{event.name}/{metric}" for metric in event.values]
            for step, *values in zip(event.steps, *event.values.values(), strict=True):
                record = Summary()
                for tag, value in zip(tags, values, strict=True):
                    record.value.add(tag=tag, simple_value=value)
                self._writer.file_writer.add_summary(record, step)
        else:
            fraction = event.completed_count / max(event.total, 1)
            self._writer.add_scalar(f"progress/{event.stage}", fraction, event.completed_count)
        self._writer.flush()

    def log_hyperparameters(self, settings: Mapping[str, Any], results: Mapping[str, Any]) -> None:
        """Log hyperparameters and final metrics, for comparing the jobs of a sweep."""
        flat = {
            name: value if isinstance(value, bool | int | float) else str(value)
            for name, value in _flatten_mapping(settings, ".").items()
        }
        self._writer.add_hparams(flat, _flatten_mapping(results, "/"), run_name=".")

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()


def _flatten_mapping(nested: Mapping[str, Any], separator: str) -> dict[Any, Any]:
    return next(iter(pd.json_normalize(dict(nested), sep=separator).to_dict("records")), {})
