"""The errors that report a problem with the user's input.

A message names a parameter in backticks, which the command line replaces by its key.
"""

from collections.abc import Iterable

_MAX_ITEM_LENGTH = 60


class InputError(ValueError):
    """Input or settings that cannot be used. The message names the cause and the fix.

    Examples
    --------
    >>> import tbio
    >>> tbio.SizeRule(max_features=0)
    Traceback (most recent call last):
    tbio.errors.InputError: `max_features=0` must be a whole number of at least 1.
    """


class DataError(InputError):
    """Data that a study cannot use. The caller adds the file names, which a study lacks."""


def format_preview(items: Iterable[object], limit: int = 6) -> str:
    """Quote the first ``limit`` items and count the rest, for a message."""
    texts = [str(item) for item in items]
    preview = ", ".join(f"'{text[:_MAX_ITEM_LENGTH]}'" for text in texts[:limit])
    return preview if len(texts) <= limit else f"{preview} and {len(texts) - limit:,} more"
