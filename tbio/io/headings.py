"""The headings and names by which tools mark ids, measures, statistics and annotation."""

import re

from tbio.io.delimited import SUMMARY_NAME

ID_HEADING = re.compile(
    r"(?i)(sample|patient|subject|gene|probe.?(set)?|feature|transcript|target|protein)s?"
    r".?(ids?|names?)?|id_ref|name|.*symbol|entrez.*"
)
SAMPLE_HEADING = re.compile(r"(?i)sample|barcode|file.?name|run$|library|^array|geo_accession")
PATIENT_HEADING = re.compile(r"(?i)patient|subject|case|donor")
FEATURE_HEADING = re.compile(
    r"(?i)gene(?!.?((bio)?type|model))|symbol|probe|feature|transcript|ensembl|entrez|hugo|id_ref"
    r"|protein|assay$|olinkid|target|analyte|marker|mirna"
)
ROW_NUMBER_HEADING = re.compile(r"(?i)|x(\.\d)?|v1|unnamed.*|\.\.\.\d|index|#|no?\.?|row.*")
# Columns that describe the feature in either orientation.
FEATURE_ANNOTATION = re.compile(
    r"(?i)(gene.?|transcript.?|eff\w*.?)?(id|start|end|stop|length|width)|entrez.*"
    r"|chr|chrom(osome)?(.name)?|(start|end).pos\w*|seqnames|description|strand"
)
SAMPLE_ACCESSION = re.compile(r"GSM\d+|TCGA[-.]|[SED]RR\d{5,}")  # DRR1 is a gene.
FEATURE_NAME = re.compile(
    r"ENS[A-Z]*[GTP]\d{11}.*|.+_at|ILMN_\d+|A_\d+_P\d+|cg\d{8}|[NX][MR]_\d+.*|(hsa|mmu)-.+"
    r"|[A-Z][\w-]+( \(\d+\)|\|\d+)"
    r"|(?i:(g|gene|probe|feature)[-_. ]?\d+|TP53|EGFR|KRAS|MYC|ACTB|GAPDH|BRCA1|A1BG|A2M|PTEN|ESR1)"
)
# The counters of unassigned reads in HTSeq and STAR output.
UNASSIGNED = (
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
)
# In order of preference. Counts come before TPM, since tbio normalises by library size itself.
VALUE_MEASURES = (
    *("npx", "(max)?lfq.intensity", "reporter.intensity.corrected", "reporter.intensity"),
    *("pg.(maxlfq|quantity)", "avg.signal", "(avg.)?beta(.value)?"),
    "num.?reads|est.counts|expected.count|unstranded|(raw|total|read|raw.read).?counts?",
    *("counts?", "normali[sz]ed.counts?", "tpm", "[fr]pkm", "cpm", "log.?ratio"),
    *("g?processedsignal", "intensity", "ibaq", "abundance", "signal", "expr(ession)?"),
    *("normali[sz]ed", "value"),
)
_STATISTIC = re.compile(
    r"\b(base ?mean\w?|log ?fc|(log)?fold ?changes?|lfc ?se|ave ?expr|fdr|padj|pct [12]"
    r"|(adj\w* ?)?[pq] ?val(ue)?s?)\b"
)
_QUALITY = re.compile(r"\b(abs call|detection|chromosome|site (ids|positions))\b")
_PROPERTY = re.compile(
    r"\b(ids?|start|end|stop|len|lengths?|width|positions?|chr|chrom|strand|locus|mapinfo|gc|exons"
    r"|copies|coverage|peptides|psms|sequences|aas|k da|calc|ms ms|weight|probability|scores?|rank"
    r"|mean|avg|average|median|min|max|std? ?dev|var|variance|disp(ersion)?|number|threshold|lod"
    r"|transcript count|freq)\b|\b(sd|sem|se b|ci [lr]|cv|fc|stat)$|^(log ?cpm|call|statistic)$"
)


def _split_words(heading: str) -> str:
    heading = re.sub(r"(?i)(?<=log)(2|10)", "", heading)
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", heading).strip().lower()


def is_statistic_heading(heading: str) -> bool:
    return bool(_STATISTIC.search(_split_words(heading)))


def is_annotation_heading(heading: str) -> bool:
    """Whether ``heading`` names a statistic or a property of the features, and not a sample.

    A word such as 'mean' or 'end' is evidence only without a digit: 'P1_end' is a sample.
    """
    words = _split_words(heading)
    is_property = not re.search(r"\d", words) and _PROPERTY.search(words)
    is_summary = re.fullmatch(SUMMARY_NAME, heading)
    return bool(is_property or is_summary or _STATISTIC.search(words) or _QUALITY.search(words))
