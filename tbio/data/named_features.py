"""The features that a setting names, by feature name or by gene symbol."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from tbio.data.names import require_name


def find_named_columns(
    queries: Sequence[str], spellings: Sequence["pd.Index | pd.Series[str]"], parameter: str
) -> list[int]:
    """Return the columns that match each of ``queries``, or raise `InputError` for ``parameter``.

    Each of ``spellings`` gives every column a name, or several as ``A /// B``, or a missing value.
    A gene symbol thus matches all of its probes.
    """
    if not len(queries):
        return []
    columns_by_name: defaultdict[str, list[int]] = defaultdict(list)
    for names in spellings:
        for column, name in enumerate(names.tolist()):
            for alias in {name, *name.split("///")} if isinstance(name, str) else ():
                columns_by_name[alias.strip()].append(column)
    columns = []
    for query in [queries] if isinstance(queries, str) else queries:
        message = f"The matrix has no feature or gene '{query}' for `{parameter}`."
        columns += columns_by_name[require_name(query, columns_by_name, message)]
    return list(dict.fromkeys(columns))
