"""Progress bars: on standard error with the time left, or in a notebook's output."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

from rich import progress
from rich.console import Console

from tbio.execution.runtime import Event, Listener, Progress

_REFRESHES_PER_SECOND = 4


@contextmanager
def show_progress_bars(*, transient: bool = False) -> Iterator[Listener]:
    """Yield a listener that keeps one bar for each stage, until the end if ``transient``."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        speed_estimate_period=3600,
        refresh_per_second=_REFRESHES_PER_SECOND,
        transient=transient,
    )
    tasks: dict[str, progress.TaskID] = {}

    def update_bar(event: Event) -> None:
        if isinstance(event, Progress):
            if event.stage not in tasks:
                bars.start()
                tasks[event.stage] = bars.add_task(event.stage)
                # A first sample at 0 gives an estimate as soon as one task is done.
                bars.update(tasks[event.stage], total=event.total, completed=1e-9)
            bars.update(tasks[event.stage], total=event.total, completed=event.completed_count)

    try:
        yield update_bar
    finally:
        if tasks:
            bars.stop()


@contextmanager
def show_html_bar() -> Iterator[Listener]:
    """Yield a listener that shows the current stage in a notebook, which needs no widgets."""
    from IPython.display import DisplayHandle

    handle, last_update = DisplayHandle(), -1.0
    handle.display({"text/plain": ""}, raw=True)

    def update_bar(event: Event) -> None:
        nonlocal last_update
        # Jupyter drops the output of a kernel that exceeds its message rate.
        is_due = time.monotonic() - last_update >= 1 / _REFRESHES_PER_SECOND
        if isinstance(event, Progress) and (is_due or event.completed_count == 0):
            last_update = time.monotonic()
            text = f"{event.stage}: {event.completed_count:,} of {event.total:,}"
            bar = f'<progress value="{event.completed_count}" max="{event.total}"></progress>'
            handle.update({"text/html": f"{bar} {escape(text)}", "text/plain": text}, raw=True)

    try:
        yield update_bar
    finally:
        handle.update({"text/plain": ""}, raw=True)
