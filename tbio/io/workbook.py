"""The cells of an Excel workbook."""

import datetime
import re
import zipfile
from pathlib import Path

from tbio.errors import InputError
from tbio.io import limits

_COVER_SHEET_NAME = re.compile(
    r"(?i)\W*(read.?me|notes?|cover.*|about|info(rmation)?|legends?|contents|index|title.*"
    r"|descriptions?|instructions?)\W*"
)
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')


def read_worksheet(file: Path) -> list[list[str]]:
    """The first visible sheet that has cells and is not named like a cover."""
    try:
        import python_calamine as calamine
    except ImportError:
        hint = "To read those, run in a clone of tbio: pip install '.[xlsx]'"
        raise InputError(f"{file} is an Excel workbook. {hint}") from None
    try:
        if zipfile.is_zipfile(file):
            _check_archive(file)
        with file.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            expected = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
            names = [tab.name for tab in book.sheets_metadata if (tab.visible, tab.typ) == expected]
            names.sort(key=lambda name: bool(_COVER_SHEET_NAME.fullmatch(name)))
            sheets = (book.get_sheet_by_name(name, load_merged_cells=True) for name in names)
            if (sheet := next((sheet for sheet in sheets if sheet.start), None)) is None:
                return []
    except (calamine.CalamineError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{file} is damaged, cut short or locked ({str(error)[:200]}). Save it again as a "
            "workbook without a password."
        ) from None
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged down a column, as a label may be, counts in each of its rows.
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        for row in rows[first + 1 : last + 1]:
            row[column : column + 1] = rows[first][column : column + 1]
    return rows


def _check_archive(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        size = sum(part.file_size for part in archive.infolist())
        limits.check_decompressed_size(file, file.stat().st_size, size)
        if not {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
            raise InputError(f"{file} is a zip archive. Unpack it, and give the file inside.")
        for name in filter(re.compile("worksheets/").search, archive.namelist()):
            with archive.open(name) as sheet:
                for letters, height in _LAST_CELL.findall(sheet.read(4096)):
                    width = sum((code - ord("@")) * 26**n for n, code in enumerate(letters[::-1]))
                    count = width * int(height)
                    limits.check_limit(file, count, limits.MAX_WORKBOOK_CELLS, "cells in a sheet")


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool | datetime.date):
        return str(cell).upper().removesuffix(" 00:00:00")
    return " ".join(str(cell).split())
