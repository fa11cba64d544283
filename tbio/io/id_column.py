"""Selection of the column that identifies the rows of a matrix."""

import re
from collections.abc import Collection, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from tbio.data.names import count_matches
from tbio.io.headings import ID_HEADING, ROW_NUMBER_HEADING
from tbio.io.layout import NUMBER
from tbio.io.text_cells import clean_gene_names

_NON_ID_HEADING = re.compile(
    r"(?i)#?chr(om(osome)?)?(.name)?|seqnames?|strand|.*(start|end|stop|length|width|pos(ition)?)"
    r"|.*(class|type|category)(.?name)?|panel|score|rank|group"
)
# Numeric probe and Entrez ids exceed this, and the row numbers of a filtered table do not.
_MAX_ROW_NUMBER = 1_000_000
_MIN_UNIQUE_FRACTION = 0.8
_ROWS_INSPECTED = 200


def is_row_numbers(heading: str, cells: "pd.Index[str] | pd.Series[str]") -> bool:
    """Whether ``cells`` are row numbers as R or pandas writes them, even filtered or sorted."""
    if ID_HEADING.fullmatch(heading) or not cells.str.fullmatch(r"0|[1-9]\d{0,8}").all():
        return False
    limit = _MAX_ROW_NUMBER if ROW_NUMBER_HEADING.fullmatch(heading) else len(cells)
    return cells.is_unique and max(map(int, cells.tolist())) <= limit


def find_id_column(
    header: Sequence[str], columns: Mapping[int, pa.ChunkedArray], *known_ids: Collection[str]
) -> int | None:
    """Return the key of the id column among the text ``columns``, or None if all hold values.

    In order, the evidence is: a match with the ``known_ids``; nearly unique identifiers in nearly
    all rows; the same in the filled rows; the heading; the position.
    """
    candidates = [index for index in columns if not holds_values(header, index, columns[index])]
    if len(candidates) < 2:
        return min(candidates, default=None)
    cells = {index: clean_gene_names(columns[index]).dropna() for index in candidates}
    numbered = [index for index in candidates if is_row_numbers(header[index], cells[index])]
    prose = [i for i in candidates if cells[i][:_ROWS_INSPECTED].str.count(" ").median() > 1]
    labelled = [index for index in candidates if ID_HEADING.fullmatch(header[index])]
    others = {*numbered, *(index for index in prose if index != min(columns))}
    others |= {index for index in candidates if _NON_ID_HEADING.fullmatch(header[index])}
    eligible = [index for index in candidates if index in labelled or index not in others]

    def rank_column(index: int) -> tuple[int, bool, bool]:
        distinct, row_count = cells[index].unique().tolist(), len(columns[index])
        counts = ((count_matches(ids, distinct), len(ids)) for ids in known_ids)
        match_count = max(count * (count > min(total, row_count) / 2) for count, total in counts)
        is_primary = index == eligible[0] or not distinct[0].isdecimal()
        unique_count = len(distinct) / _MIN_UNIQUE_FRACTION
        is_unique = len(distinct) > 1 and unique_count > len(cells[index])
        is_complete = index not in prose and unique_count > row_count
        return match_count, is_primary and is_complete, is_unique

    best = max(eligible, key=rank_column, default=None)
    # Row numbers do identify samples, if the other columns are phenotypes.
    if best is None or (
        candidates[0] in numbered and not (best in labelled or any(rank_column(best)))
    ):
        return candidates[0]
    return best


def holds_values(header: Sequence[str], index: int, cells: pa.ChunkedArray) -> bool:
    """Fractions, negative numbers and blanks are values, as are integers under S2 next to S1."""
    heads = (clean_gene_names(part).dropna() for part in (cells[:_ROWS_INSPECTED], cells))
    head = next((names[:_ROWS_INSPECTED].tolist() for names in heads if len(names)), ["0.0"])
    if not all(map(re.compile(NUMBER).fullmatch, head)):
        return False
    stems = [re.sub(r"\d+", "0", name) for name in header[index : index + 2]]
    return not all(map(str.isdecimal, head)) or ("0" in stems[0] and stems[1:] == stems[:1])
