"""One matrix under the real headings of quantifiers, arrays, mass spectrometry and portals.

A layout is a header and a row, with bars between the cells. The cells in ``*{...}`` repeat for
each sample.
"""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.io.cohort import load_annotated_expression, load_cohort

SYMBOLS = ["CDK4", "RB1", "HLA-A", "C1orf1", "CD8A", "IL6", "SOX2", "NKX2-1", "FOS", "JUN", "ALK"]
IDS = [f"ENSG{number:011}" for number in range(701, 712)]
SAMPLES = ["LA1", "LA2", "pb_7", "pb_8"]
COUNTS = np.random.default_rng(0).integers(60, 9000, (len(IDS), len(SAMPLES)))


def format_line(template, row=0, samples=SAMPLES):
    """Fill in the sample ``$s``, the ``$value``, the gene's fields and two distractor numbers."""

    def substitute_fields(text, sample):
        column = SAMPLES.index(sample)
        fields = {
            **{"s": sample, "lane": column + 1, "value": COUNTS[row, column]},
            **{"id": IDS[row], "symbol": SYMBOLS[row], "n": row + 1, "entrez": 1017 + 31 * row},
            **{"int": 100 + 37 * row + column, "float": f"{0.013 * (row + 1) + column / 7:.4f}"},
        }
        return re.sub(r"\$(\w+?)(?![a-z])", lambda match: str(fields[match[1]]), text)

    def repeat(match):
        return "|".join(substitute_fields(match[1], sample) for sample in samples)

    line = substitute_fields(re.sub(r"\*\{(.*?)\}", repeat, template), samples[0])
    return line.replace("|", "\t") + "\n"


def format_table(header, row, footer="", samples=SAMPLES):
    rows = (format_line(row, index, samples) for index in range(len(IDS)))
    return "".join([format_line(header, 0, samples), *rows, format_line(footer, 0, samples)])


COHORT_LAYOUTS = {
    "featureCounts with attributes": (
        "# Program:featureCounts v2.0.6\nGeneid|Chr|Start|End|Strand|Length|gene_name|*{$s}",
        "$id|1;1|$int;9|$int;99|+;+|$int|$symbol|*{$value}",
    ),
    "HTSeq with header": ("||*{$s}", "$id|$symbol|*{$value}", "__no_feature||*{$int}"),
    "nf-core Salmon": ("gene_id|gene_name|*{$s}", "$id|$symbol|*{$value}"),
    "nf-core RSEM": ("gene_id|transcript_id(s)|symbol|*{$s}", "$id|T$n,U$n|$symbol|*{$value}"),
    "Cuffdiff": (
        "tracking_id|class_code|nearest_ref_id|gene_id|gene_short_name|tss_id|locus|length|"
        "coverage|*{$s_FPKM|$s_conf_lo|$s_conf_hi|$s_status}",
        "$id|-|-|$id|$symbol|TSS$n|chr1:$int-999|-|-|*{$value|$float|$float|OK}",
    ),
    "Ballgown": (
        "t_id|chr|strand|start|end|t_name|num_exons|length|gene_id|gene_name|*{cov.$s|FPKM.$s}",
        "$n|1|+|$int|$int|$id|4|$int|MSTRG.1|$symbol|*{$float|$value}",
    ),
    "HOMER": (
        "Transcript/RepeatID (cmd=analyzeRepeats.pl rna hg38)|chr|start|end|strand|Length|Copies|"
        "symbol|*{$s}",
        "$id|chr1|$int|$int|+|$int|1|$symbol|*{$value}",
    ),
    "CLC": (
        "Identifier|Name|Region|*{$s - Total counts|$s - RPKM|$s - TPM}",
        "$id|$symbol|$int..999|*{$value|$float|$float}",
    ),
    "miRDeep2": (
        "#miRNA|read_count|symbol|total|*{$s}|*{$s(norm)}",
        "$id|$int|$symbol|$int|*{$value}|*{$float}",
    ),
    "annotation after the samples": (
        "gene_id|*{$s}|gene_name|gene_chr|gene_start|gene_end|gene_strand|gene_length|tf_family",
        "$id|*{$value}|$symbol|7|$int|$int|+|$int|-",
    ),
    "BioMart": (
        "Gene stable ID|Gene name|NCBI gene ID|Gene % GC content|Gene start (bp)|Strand|"
        "Transcript count|*{$s}",
        "$id|$symbol|$entrez|$float|$int|-1|$n|*{$value}",
    ),
    "BED": ("#chr|start|end|gene_id|symbol|*{$s}", "1|$int|$int|$id|$symbol|*{$value}"),
    "GenomeStudio report": (
        "[Header]\nGSGX Version|1.9.0\nReport Date|3/2/2015\nNormalization|none\n"
        "[Sample Probe Profile]\nPROBE_ID|SYMBOL|*{$s.AVG_Signal|$s.Detection Pval}|CHROMOSOME",
        "$id|$symbol|*{$value|$float}|7",
        "[Control Probe Profile]\nTargetID|ProbeID|*{$s.AVG_Signal}\nBIOTIN|5|*{$int}",
    ),
    "BeadStudio": (
        "Illumina Inc. BeadStudio version 1.4.0.1\nNormalization = none\nArray Content = 1.xml\n"
        "Error Model = none\n\nTargetID|SYMBOL|*{MIN_Signal-$s|AVG_Signal-$s|Detection-$s}",
        "$id|$symbol|*{$int|$value|$float}",
    ),
    "repeated detection heading": (
        "ID_REF|SYMBOL|*{$s|Detection Pval}",
        "$id|$symbol|*{$value|$float}",
    ),
    "methylation": (
        "TargetID|SYMBOL|MAPINFO|*{$s.AVG_Beta|$s.Intensity|$s.Signal_A|$s.Signal_B}",
        "$id|$symbol|$int|*{$value|$int|$int|$int}",
    ),
    "MAS5": (
        "Probe Set ID|*{$s_Signal|$s_Detection|$s_Detection p-value}|Gene Symbol",
        "$id|*{$value|P|$float}|$symbol",
    ),
    "calls": (
        "Gene Description|Gene Accession Number|Symbol|*{$s|call}",
        "$symbol mRNA, complete cds|$id|$symbol|*{$value|A}",
    ),
    "Affymetrix TAC": (
        "ID|T Avg (log2)|N Avg (log2)|Fold Change|P-val|FDR P-val|Gene Symbol|*{$s}",
        "$id|$float|$float|$float|$float|$float|$symbol|*{$value}",
    ),
    "Affymetrix APT": (
        "#%guid=0000-1\n#%affymetrix-algorithm-param-apt-opt-probe-count=9\nprobeset_id|*{$s}",
        "$id|*{$value}",
    ),
    "GeneSpring": (
        "# Notes : Created from Advanced Analysis\nProbeName|*{$s(raw)|$s(normalized)}|GeneSymbol",
        "$id|*{$int|$value}|$symbol",
    ),
    "nSolver": (
        "Accession #|Probe Name|Class Name|Analyte Type|% Samples above Threshold|Avg Count|"
        "Min Count|Max Count|%CV|StdDev|*{$s}",
        "$id|$symbol|Endogenous|mRNA|100|$float|$int|$int|$float|$float|*{$value}",
    ),
    "MaxQuant SILAC and LFQ": (
        "Protein IDs|Peptide counts (all)|Gene names|Number of proteins|*{Peptides $s}|"
        "Mol. weight [kDa]|*{Sequence coverage $s [%]}|Intensity|*{Intensity $s}|iBAQ|*{iBAQ $s}|"
        "*{LFQ intensity $s}|Reverse|id|Best MS/MS",
        "$id|$n;1|$symbol|2|*{$n}|$float|*{$float}|$int|*{$int}|$int|*{$int}|*{$value}||$n|$n",
    ),
    "DIA-NN matrix": (
        "Protein.Group|Protein.Names|Genes|First.Protein.Description|N.Sequences|"
        "N.Proteotypic.Sequences|*{$s}",
        "$id|P$n_HUMAN|$symbol|A protein of some kind|$n|$n|*{$value}",
    ),
    "Spectronaut": (
        "PG.ProteinGroups|PG.Genes|PG.Qvalue|*{[$lane] $s.PG.NrOfPrecursorsIdentified}|"
        "*{[$lane] $s.PG.Quantity}",
        "$id|$symbol|$float|*{$n}|*{$value}",
    ),
    "FragPipe": (
        "Protein|Entry Name|Gene|Protein Length|Protein Probability|Combined Total Peptides|"
        "*{$s Spectral Count}|*{$s Unique Spectral Count}|*{$s Intensity}|*{$s MaxLFQ Intensity}",
        "$id|P$n_HUMAN|$symbol|$int|$float|$n|*{$n}|*{$n}|*{$int}|*{$value}",
    ),
    "Proteome Discoverer": (
        "Checked|Master|Accession|Coverage [%]|# Peptides|# PSMs|# AAs|MW [kDa]|calc. pI|"
        "Gene Symbol|*{Abundance: $s}|*{Found in Sample: $s}",
        "FALSE|Master Protein|$id|$n|$n|$n|$int|$float|$float|$symbol|*{$value}|*{High}",
    ),
    "DESeq2 with counts": (
        "|Row.names|baseMean|log2FoldChange|lfcSE|stat|pvalue|padj|symbol|*{$s}",
        "$n|$id|$float|-$float|$float|$float|$float|NA|$symbol|*{$value}",
    ),
    "contrasts with counts": (
        "gene_id|gene_name|*{$s}|mean_tumor|mean_normal|log2FC_D7_vs_D0|padj_D7_vs_D0",
        "$id|$symbol|*{$value}|$float|$float|$float|$float",
    ),
    "limma with values": (
        "SYMBOL|ENTREZID|logFC|CI.L|CI.R|AveExpr|t|P.Value|adj.P.Val|B|*{$s}",
        "$id|$symbol|$entrez|$float|$float|$float|$float|$float|$float|$float|$float|*{$value}",
    ),
    "edgeR with counts": (
        "genes|Symbol|logFC|unshrunk.logFC|logCPM|F|PValue|FDR|*{$s}",
        "$id|$symbol|$float|$float|$float|$float|$float|$float|*{$value}",
    ),
    "raw and normalised counts": (
        "Id|Symbol|*{$s}|*{norm.$s}|baseMean|FoldChange|pvalue|dispGeneEst|dispersion|maxCooks",
        "$id|$symbol|*{$value}|*{$float}|$float|$float|$float|$float|$float|$float",
    ),
    "contrasts and group means": (
        "Name|Symbol|TvsN|AveExpr|F|P.Value|adj.P.Val|*{$s}|Tumor|Normal",
        "$id|$symbol|$float|$float|$float|$float|$float|*{$value}|$float|$float",
    ),
    "DIA-NN precursors": (
        "Precursor.Id|Genes|Proteotypic|Precursor.Charge|*{$s}",
        "$id|$symbol|1|2|*{$value}",
    ),
    "CPTAC": (
        "Gene|*{$s Log Ratio|$s Unshared Log Ratio}|NCBIGeneID\nMean|*{1|1}|\nMedian|*{1|1}|",
        "$id|*{$value|$float}|$entrez",
    ),
    "MaxQuant TMT": (
        "Protein IDs|*{Reporter intensity corrected $lane}|"
        "*{Reporter intensity corrected $lane $s}",
        "$id|*{$int}|*{$value}",
    ),
    "GISTIC": ("Name|Gene Symbol|Locus ID|Cytoband|*{$s}", "$id|$symbol|$entrez|1p36|*{$value}"),
    "Xena": ("sample|*{$s}", "$id|*{$value}"),
    "Firehose methylation": (
        "Hybridization REF|*{$s|$s|$s|$s}\n"
        "Composite Element REF|*{Beta_value|Gene_Symbol|Chromosome|Genomic_Coordinate}",
        "$id|*{$value|$symbol|7|$int}",
    ),
    "pandas with two levels of rows": ("||*{$s}", "$id|$symbol|*{$value}"),
    "pandas with two levels of columns": (
        "sample|*{$s|$s}\nmeasure|*{count|tpm}\ngene|*{|}",
        "$id|*{$value|$float}",
    ),
}
SAMPLE_LAYOUTS = {
    "$s.gene_abund.tab": (
        "Gene ID|Gene Name|Reference|Strand|Start|End|Coverage|FPKM|TPM",
        "$id|$symbol|1|+|$int|$int|$float|$float|$value",
    ),
    "$s/t_data.ctab": (
        "t_id|chr|strand|start|end|t_name|num_exons|length|gene_id|gene_name|cov|FPKM",
        "$n|1|+|$int|$int|$id|4|$int|MSTRG.1|$symbol|$float|$value",
    ),
    "$s/genes.fpkm_tracking": (
        "tracking_id|class_code|nearest_ref_id|gene_id|gene_short_name|tss_id|locus|length|"
        "coverage|FPKM|FPKM_conf_lo|FPKM_conf_hi|FPKM_status",
        "$id|-|-|$id|$symbol|TSS$n|chr1:$int-999|-|-|$value|$float|$float|OK",
    ),
    "$s.isoforms.results": (
        "transcript_id|gene_id|length|effective_length|expected_count|TPM|FPKM|IsoPct|"
        "posterior_mean_count|posterior_standard_deviation_of_count|pme_TPM|pme_FPKM",
        "$id|G1|$int|$float|$value|$float|$float|100.00|$float|$float|$float|$float",
    ),
    "$s/results.xprs": (
        "bundle_id|target_id|length|eff_length|tot_counts|uniq_counts|est_counts|eff_counts|"
        "ambig_distr_alpha|ambig_distr_beta|fpkm|fpkm_conf_low|fpkm_conf_high|solvable|tpm",
        "$n|$id|$int|$float|$int|$int|$value|$float|$float|$float|$float|$float|$float|T|$float",
    ),
    "$s.featureCounts.txt": (
        "# Program:featureCounts\nGeneid|Chr|Start|End|Strand|Length|bam/$s.bam",
        "$id|1|$int|$int|+|$int|$value",
    ),
    "$s.htseq.tsv": ("", "$id|$symbol|$value", "__no_feature||$int"),
    "$s.FPKM.txt": ("", "$id|$value.0"),
    "$s.mirnas.quantification.txt": (
        "miRNA_ID|read_count|reads_per_million_miRNA_mapped|cross-mapped",
        "$id|$value|$float|N",
    ),
    "$s.txt": (
        "Probe Set Name|Stat Pairs|Stat Pairs Used|Signal|Detection|Detection p-value",
        "$id|11|11|$value|P|$float",
    ),
    "$s-tbl-1.txt": ("ID_REF|VALUE|ABS_CALL|DETECTION P-VALUE", "$id|$value|P|$float"),
    "$s_agilent.txt": (
        "TYPE|text|integer\nFEPARAMS|Protocol_Name|Scan_NumChannels\nDATA|GE1_107|1\n*\n"
        "TYPE|float|integer\nSTATS|gDarkOffsetAverage|gNumSatFeat\nDATA|24.5|0\n*\n"
        "TYPE|integer|integer|integer|integer|text|text|float|float|float|float|boolean\n"
        "FEATURES|FeatureNum|Row|Col|ControlType|ProbeName|GeneName|PositionX|gProcessedSignal|"
        "gProcessedSigError|gMedianSignal|gIsSaturated",
        "DATA|$n|1|$n|0|$id|$symbol|$float|$value|$float|$int|0",
    ),
    "$s.RCC": (
        "<Header>\nFileVersion,1.7\nSoftwareVersion,4.0.0.3\n</Header>\n\n<Lane_Attributes>\n"
        "ID,$lane\nFovCount,555\n</Lane_Attributes>\n\n<Code_Summary>\n"
        "CodeClass,Name,Accession,Count",
        "Endogenous,$id,NM_$int.1,$value",
        "</Code_Summary>\n\n<Messages>\n</Messages>",
    ),
}
LONG_LAYOUTS = {
    "Olink Explore": (
        "SampleID|Index|OlinkID|UniProt|Assay|MissingFreq|Panel|PlateID|QC_Warning|LOD|NPX",
        "$s|$lane|$id|P$entrez|$symbol|0.1|Oncology|plate1|PASS|$float|$value",
    ),
    "Olink Explore HT": (
        "SampleID|SampleType|WellID|OlinkID|Assay|Block|Count|ExtNPX|NPX|PCNormalizedNPX",
        "$s|SAMPLE|A$lane|$id|$symbol|1|$int|$float|$value|$float",
    ),
    "Spectronaut report": (
        "R.Condition|R.FileName|R.Replicate|PG.ProteinGroups|PG.Genes|PG.Qvalue|PG.Quantity",
        "tumor|$s|$lane|$id|$symbol|$float|$value",
    ),
    "MSstats": (
        "Protein|RUN|LogIntensities|originalRUN|GROUP|SUBJECT|NumMeasuredFeature",
        "$id|$lane|$value|$s|tumor|1|$n",
    ),
    "tidybulk": (
        "|.feature|.sample|counts|counts_scaled|TMM",
        "$lane$int|$id|$s|$value|$float|0.9$lane",
    ),
    "reshape2": ("Var1|Var2|value", "$id|$s|$value"),
    "ICGC": (
        "icgc_donor_id|project_code|icgc_specimen_id|icgc_sample_id|gene_model|gene_id|"
        "normalized_read_count|raw_read_count|fold_change",
        "DO$lane|PACA-AU|SP$lane|$s|Ensembl|$id|$float|$value|",
    ),
    "Cuffdiff replicates": (
        "tracking_id|sample|replicate|raw_frags|internal_scaled_frags|FPKM|effective_length|status",
        "$id|$s|0|$int|$float|$value|-|OK",
    ),
}


@pytest.fixture
def check_source(write_file):
    """Read a source as a study and as a predictor do, and in Python without other evidence."""
    sheet = write_file("sheet", "sample,state\n" + "".join(f"{s},{s[0]}\n" for s in SAMPLES))

    def check(source, has_symbols):
        cohort = load_cohort(source, "state", samples=sheet)
        scored = load_annotated_expression(source, None, [], IDS[:3]).values
        for values in (cohort.values, scored, tbio.read_expression(source)):
            assert values.columns.tolist() == IDS
            assert values.to_numpy().tolist() == COUNTS.T.tolist(), values.index
            assert all(sample in name for sample, name in zip(SAMPLES, values.index, strict=True))
        assert (None if cohort.genes is None else cohort.genes.tolist()) == (
            SYMBOLS if has_symbols else None
        )

    return check


@pytest.mark.parametrize("name", COHORT_LAYOUTS)
def test_cohort_export_gives_the_matrix(write_file, check_source, name):
    layout = COHORT_LAYOUTS[name]
    check_source(write_file("x", format_table(*layout)), "$symbol" in layout[1])


@settings(max_examples=15)
@given(
    st.sampled_from([name for name in COHORT_LAYOUTS if name != "limma with values"]),
    st.sampled_from("\t,;"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_export_is_invariant_to_saving_in_a_spreadsheet(
    write_file, name, separator, end, is_padded
):
    rows = [line.split("\t") for line in format_table(*COHORT_LAYOUTS[name]).splitlines()]
    width = max(map(len, rows)) * is_padded
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end)
    writer.writerows(row + [""] * (width - len(row)) for row in rows)
    actual = tbio.read_expression(write_file("x", text.getvalue().encode("utf-8-sig")))
    assert (actual.columns.tolist(), actual.to_numpy().tolist()) == (IDS, COUNTS.T.tolist())


@pytest.mark.parametrize("name", SAMPLE_LAYOUTS)
def test_per_sample_exports_give_the_matrix(tmp_path, check_source, name):
    for sample in SAMPLES:
        path = tmp_path / "run" / name.replace("$s", sample)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(format_table(*SAMPLE_LAYOUTS[name], samples=[sample]))
    check_source(tmp_path / "run", "$symbol" in SAMPLE_LAYOUTS[name][1])


@pytest.mark.parametrize("name", LONG_LAYOUTS)
def test_long_form_export_gives_the_matrix(write_file, check_source, name):
    header, row = LONG_LAYOUTS[name]
    rows = [format_line(row, index, [sample]) for sample in SAMPLES for index in range(len(IDS))]
    check_source(write_file("x", "".join([format_line(header), *rows])), "$symbol" in row)


def format_sample_rows(header, row, footer=""):
    """Format a table with samples in rows, whose ``*{...}`` cells repeat for each gene."""

    def format_row(template, sample):
        def repeat(match):
            cells = (format_line(match[1], index, [sample])[:-1] for index in range(len(IDS)))
            return "|".join(cells)

        return format_line(re.sub(r"\*\{(.*?)\}", repeat, template), 0, [sample])

    rows = [format_row(row, sample) for sample in SAMPLES]
    return "".join([format_row(header, SAMPLES[0]), *rows, format_row(footer, SAMPLES[0])])


SAMPLE_ROW_LAYOUTS = {
    "Olink wide": (
        "Project 7|Olink NPX Signature 1.5\nNPX data\nPanel|*{Olink Oncology}|Olink Oncology|"
        "Olink Oncology\nAssay|*{$symbol}|Plate ID|QC Warning\nUniprot ID|*{P$entrez}||\n"
        "OlinkID|*{$id}||\n",
        "$s|*{$value}|plate1|Pass",
        "\nLOD|*{$float}||\nMissing Data freq.|*{$n%}||\nNormalization|*{IPC}||",
    ),
    "cBioPortal download": ("STUDY_ID|SAMPLE_ID|*{$id}", "luad|$s|*{$value}"),
    "pandas index": ("|Unnamed: 0|sample|*{$id}", "$lane|$lane|$s|*{$value}"),
    "PLINK-like": ("FID|IID|*{$id}", "0|$s|*{$value}"),
}


@pytest.mark.parametrize("name", SAMPLE_ROW_LAYOUTS)
def test_export_with_samples_in_rows_gives_the_matrix(write_file, check_source, name):
    layout = SAMPLE_ROW_LAYOUTS[name]
    check_source(write_file("x", format_sample_rows(*layout)), "$symbol" in layout[0])


@pytest.mark.parametrize(
    "names",
    [
        ["A", "B", "F"],
        ["P1_start", "P1_end", "P2_start", "P2_end"],
        ["P1", "P1_norm", "P2", "P2_norm"],
        ["SD_a", "PD_a", "SD_1", "PD_1"],
        ["S1_TPM", "S2_TPM"],
        ["MCF7", "HeLa", "A549"],
        ["V1", "V2", "X"],
    ],
)
def test_samples_whose_names_resemble_annotation_are_kept(write_file, names):
    text = format_table("|".join(["", *names, "mean", "sd"]), "$id" + "|$value" * (len(names) + 2))
    assert tbio.read_expression(write_file("x", text)).index.tolist() == names


def test_sheet_decides_that_a_column_is_a_sample(write_file):
    matrix = write_file("x", format_table("gene|ann_start|ann_end|mean", "$id|$value|$int|$float"))
    sheet = write_file("sheet", "sample,state\nann_start,a\nann_end,b\n")
    assert set(load_cohort(matrix, "state", samples=sheet).labels.index) == {"ann_start", "ann_end"}


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("target_id|pval|qval|b|mean_obs|sigma_sq", "$id" + "|$float" * 5, "holds statistics"),
        ("names|scores|logfoldchanges|pvals|pvals_adj", "$symbol" + "|$float" * 4, "statistics"),
        ("File Name|||a|b\nCode Class|Name|Accession||", "Endo|$id|NM$n|$int|$n", "lacks a header"),
        ("logFC|P.Value|*{$s}|", "$id|$float|$float|*{$value}", "move the header"),
        ("N_unmapped|5|5|5|5|5|5", "$id" + "|$int" * 6, "lacks a header"),
        ("", "$id|$int|$value", "lacks a header"),
    ],
)
def test_export_without_named_samples_is_rejected(write_file, header, row, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.read_expression(write_file("x", format_table(header, row)))


def test_per_sample_files_of_different_measures_are_rejected(write_file):
    files = [write_file(name, format_table(f"gene|{name}", "$id|$int")) for name in ("TPM", "FPKM")]
    with pytest.raises(tbio.InputError, match="different measures"):
        tbio.read_expression(files)


@pytest.mark.parametrize("first_line", ["DDR1\t1200\t", "DDR1\t1 200\t", "DDR1\tNA\t"])
def test_first_row_of_a_headerless_file_is_kept(write_file, first_line):
    actual = tbio.read_expression(write_file("s1.txt", f"{first_line}\nRFC2\t12\t\nPAX8\t3\t\n"))
    assert (actual.index.tolist(), actual.columns.tolist()) == (["s1"], ["DDR1", "RFC2", "PAX8"])


@pytest.mark.parametrize("title", ["```\n", "Table S1\n\n", "Exported\t2024\n"])
def test_gct_below_a_title_keeps_its_declared_annotation(write_file, title):
    text = format_table("#1.3\n11|4|1|1\nid|symbol|*{$s}\nage|na|*{$int}", "$id|$symbol|*{$value}")
    assert tbio.read_expression(write_file("x", title + text)).columns.tolist() == IDS


@pytest.mark.parametrize(
    "preamble",
    [
        "[Header],\nIEMFileVersion,4\nDate,1/2/2024\n,\n[Data],\nSample_ID,group\n",
        "#SampleID,group\n#q2:types,categorical\n",
        "sep=,\nsample,group\n",
    ],
)
def test_header_is_found_among_the_lines_that_tools_add(write_file, preamble):
    sheet = tbio.read_samples(write_file("x", preamble + "S1,a\nS2,b\nS3,a\n"))
    assert sheet["group"].to_dict() == {"S1": "a", "S2": "b", "S3": "a"}


def test_gct_declares_its_samples_whatever_their_names(write_file):
    text = format_table(
        "#1.2\n11|3\nName|Description|ann_start|ann_end|Total", "$id|na|$n|$int|$value"
    )
    assert tbio.read_expression(write_file("x", text)).index.tolist() == ["ann_start", "ann_end"]
