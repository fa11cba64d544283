"""Matching of sample ids that tools have rewritten, and of TCGA barcodes of different levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tbio.data.names import match_names, normalize_name

EXACT = "by id"
NORMALIZED = "without paths, file suffixes and rewritten punctuation"
SAMPLE_BARCODE = "by the sample part of their TCGA barcodes"
PATIENT_BARCODE = "by the patient part of their TCGA barcodes"
CONTAINED = "by finding one id within the other"

_FILE_NAME = re.compile(
    r"(?:.*[/\\])?(.+?)(?:[._]?(?:aligned|readspergene).*?|[._](?:sorted|dedup|markdup|trimmed))*"
    r"(?:\.(?:bam|sam|cram|cel|fastq|fq|idat|raw|mzml|rcc|sf|tab|txt|tsv|csv|counts?|htseq"
    r"|genes\.results))+(?:\.gz)?"
)
# Patient, sample type, vial, portion, analyte, plate and centre: each level extends the last.
_BARCODE = re.compile(
    r"(?<![a-z])(?:tcga\.[a-z\d]{2}\.[a-z\d]{4}|target\.\d\d\.[a-z\d]{6})"
    r"(?P<sample>\.\d\d(?:[a-z](?:\.\d\d[a-z]?(?:\.[a-z\d]{4}\.\d\d)?)?)?)?(?![a-z\d])"
)
_PATIENT_LENGTH = len("tcga.ab.1234")
_FIRST_NORMAL_TYPE, _LAST_NORMAL_TYPE = 10, 19


@dataclass(frozen=True)
class SampleMatch:
    """The ``index`` of the id that a query matched, and the ``method`` that matched it."""

    index: int
    method: str


def match_samples(queries: list[str], available: list[str]) -> dict[int, SampleMatch]:
    """Match each query, by its index, to the only one of the ``available`` ids that fits it.

    Queries share an id only if it is the barcode of their patient or sample.
    """
    indices = enumerate(match_names(queries, available))
    matches = {query: SampleMatch(index, EXACT) for query, index in indices if index >= 0}
    if len(matches) == len(queries):
        return matches
    # Where both sides have leading zeros, none were lost.
    keep_zeros = all(any(re.match(r"X?0\d", name) for name in ids) for ids in (queries, available))
    keys = [[_normalize_id(name, keep_zeros) for name in ids] for ids in (queries, available)]
    query_counts, available_counts = map(Counter, keys)
    index_by_key = {key: index for index, key in enumerate(keys[1]) if available_counts[key] == 1}
    normalized = {
        query: SampleMatch(index_by_key[key], NORMALIZED)
        for query, key in enumerate(keys[0])
        if key in index_by_key and query_counts[key] == 1
    }
    texts = [[_unify_punctuation(name) for name in ids] for ids in (queries, available)]
    barcodes = [[_BARCODE.search(text) for text in ids] for ids in texts]
    if all(map(any, barcodes)):
        return _match_barcodes(*barcodes) | normalized | matches
    # If most ids match as they are, no pipeline has extended the rest.
    if 2 * len(normalized | matches) > min(len(queries), len(available)):
        return normalized | matches
    pairs = max(
        _find_contained_ids(texts[0], keys[1]),
        [pair[::-1] for pair in _find_contained_ids(texts[1], keys[0])],
        key=len,
    )
    matches = normalized | matches
    used = {match.index for match in matches.values()}
    return {q: SampleMatch(index, CONTAINED) for q, index in pairs if index not in used} | matches


def is_normal_barcode(name: str) -> bool:
    """Whether ``name`` holds a TCGA barcode whose sample type is a normal tissue."""
    sample = (barcode := _BARCODE.search(_unify_punctuation(name))) and barcode["sample"]
    return bool(sample and _FIRST_NORMAL_TYPE <= int(sample[1:3]) <= _LAST_NORMAL_TYPE)


@lru_cache(1 << 14)  # the same queries meet each column of a sheet
def _unify_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", ".", normalize_name(name))


@lru_cache(1 << 14)
def _normalize_id(name: str, keep_zeros: bool) -> str:
    key = match[1] if (match := _FILE_NAME.fullmatch(normalize_name(name))) else name
    key = re.sub(r"^x(?=\d)", "", _unify_punctuation(key))
    return key if keep_zeros else key.lstrip("0")


def _iter_barcode_levels(barcode: str) -> Iterator[str]:
    """Yield the prefixes of ``barcode``, from the whole down to the patient."""
    return (barcode[:length] for length in range(len(barcode), _PATIENT_LENGTH - 1, -1))


def _match_barcodes(
    queries: list[re.Match[str] | None], available: list[re.Match[str] | None]
) -> dict[int, SampleMatch]:
    """Match a barcode to its longest available prefix, or else to its only extension."""
    equal, extensions = defaultdict(list), defaultdict(list)
    for index, barcode in enumerate(available):
        if barcode:
            equal[barcode[0]].append((index, bool(barcode["sample"])))
            for prefix in _iter_barcode_levels(barcode[0]):
                extensions[prefix].append((index, True))
    matches = {}
    for query, barcode in enumerate(queries):
        if barcode:
            prefixes = filter(None, map(equal.get, _iter_barcode_levels(barcode[0])))
            if len(candidates := next(prefixes, extensions[barcode[0]])) == 1:
                index, is_sample = candidates[0]
                method = SAMPLE_BARCODE if is_sample and barcode["sample"] else PATIENT_BARCODE
                matches[query] = SampleMatch(index, method)
    return matches


def _find_contained_ids(texts: list[str], keys: list[str]) -> list[tuple[int, ...]]:
    """One-to-one index pairs of a text and the key that it holds between punctuation marks.

    Plain numbers are not searched for: an age or a row number would match by chance.
    """
    counts = Counter(keys)
    index_by_key = {
        key: index for index, key in enumerate(keys) if counts[key] == 1 and re.search("[a-z]", key)
    }
    # Of several keys in a text, as in Illumina's S1_S12_L001, the usual offset decides.
    hits: list[dict[int, int]] = []
    for text in texts if index_by_key else ():
        tokens, keys_by_offset, covered = text.split("."), {}, 0
        for start in range(len(tokens)):
            for stop in range(len(tokens), max(start, covered), -1):
                if (index := index_by_key.get(".".join(tokens[start:stop]))) is not None:
                    keys_by_offset[start], covered = index, stop
                    break
        hits.append(keys_by_offset)
    offset_counts = Counter(offset for hit in hits for offset in hit)
    offset = min(offset_counts, key=lambda start: (-offset_counts[start], start), default=0)
    pairs = [
        (text_index, hit.get(offset, min(hit.values())))
        for text_index, hit in enumerate(hits)
        if offset in hit or len(set(hit.values())) == 1
    ]
    key_counts = Counter(index for _, index in pairs)
    return [pair for pair in pairs if key_counts[pair[1]] == 1]
