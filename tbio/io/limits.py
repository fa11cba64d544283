"""Size limits on input files, documented in docs/formats.md."""

from tbio.errors import InputError

MAX_BYTES = 16 << 30
MAX_LINE_BYTES = 64 << 20
MAX_LINES = 100_000_000
MAX_LINES_ABOVE_HEADER = 10_000
MAX_COLUMNS = 2_000_000
MAX_CELLS = 1_000_000_000
MAX_WORKBOOK_CELLS = 200_000_000
MAX_SEQUENCES = 2_000_000
# Real tables compress up to about 50-fold. Small files are exempt from the ratio limit.
MAX_COMPRESSION_RATIO = 250
RATIO_EXEMPT_BYTES = 32 << 20


def check_limit(path: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"{path} is past tbio's limit of {limit:,} {unit}. Check that it is the right file, "
            "or give a part of it."
        )


def check_decompressed_size(path: object, compressed_size: int, decompressed_size: int) -> None:
    check_limit(path, decompressed_size, MAX_BYTES, "bytes, once unpacked")
    if decompressed_size > RATIO_EXEMPT_BYTES + MAX_COMPRESSION_RATIO * compressed_size:
        raise InputError(
            f"{path} expands past tbio's limit of {MAX_COMPRESSION_RATIO} times its size. If it is "
            "the right file, give it as uncompressed text."
        )
