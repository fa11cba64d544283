"""One matrix in the layouts that other tools write, which must all give the same values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.cli.inputs import InputFiles
from tbio.io.cohort import load_cohort

GENES = ["TP53", "EGFR", "KRAS", "MYC", "HLA-A", "C1orf1"]
SAMPLES = ["A1", "B2", "C3"]


def make_counts(seed=0):
    counts = np.random.default_rng(seed).integers(1, 9000, (len(GENES), len(SAMPLES)))
    return pd.DataFrame(counts, pd.Index(GENES, name="gene"), SAMPLES)


def prepend_columns(table, **columns):
    return pd.concat([pd.DataFrame(columns), table.reset_index()], axis=1)


def interleave(table, value, *others):
    columns = {}
    for sample, values in table.items():
        columns |= {name.format(sample): values / 9001 for name in others}
        columns[value.format(sample)] = values
    return pd.DataFrame(columns).reset_index()


def melt(table, *names):
    return table.reset_index().melt("gene").set_axis(names, axis=1)


LAYOUTS = {
    "row numbers": lambda x: prepend_columns(x, **{"": [9, 2, 14, 5, 1, 30]}),
    "chromosome": lambda x: prepend_columns(x, chr=[1, 2, 3, 4, 5, 6], start=range(6)),
    "code class": lambda x: prepend_columns(x, kind=["Endogenous"] * 5 + ["Positive"]),
    "statistics": lambda x: x.assign(logFC=0.5, padj=0.01).reset_index(),
    "summaries": lambda x: x.assign(score=0.5, Median=3, SD=1, **{"Total counts": 9}).reset_index(),
    "descriptions": lambda x: prepend_columns(x, about=[f"a long title {n}" for n in range(6)]),
    "qPCR wells": lambda x: melt(x, "Target Name", "Sample Name", "CT").assign(
        Well=[f"W{n}" for n in range(18)]
    )[["Well", "Sample Name", "Target Name", "CT"]],
    "GenomeStudio": lambda x: interleave(x, "{}.AVG_Signal", "{}.Detection Pval", "{}.BEAD_STDERR"),
    "detection": lambda x: interleave(x, "{}", "{}_Detection_Pval"),
    "counts and TPM": lambda x: interleave(x, "{}_count", "{}_TPM"),
    "MaxQuant": lambda x: interleave(x, "LFQ intensity {}", "Intensity {}", "Peptides {}"),
    "tidy": lambda x: melt(x, "gene", "sample", "value"),
    "pivot_longer": lambda x: melt(x, "gene", "name", "value"),
    "Olink": lambda x: (
        melt(x, "Assay", "SampleID", "NPX").assign(Panel="Onc", LOD=0.5).iloc[:, ::-1]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from("\t,;"), st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_matrix_is_invariant_to_tool_layout(write_file, layout, seed, separator, encoding):
    counts = make_counts(seed)
    text = LAYOUTS[layout](counts).to_csv(sep=separator, index=False)
    actual = tbio.read_expression(write_file("x", f"# 5 µg\n{text}".encode(encoding)))
    assert actual.to_dict("index") == counts.to_dict()


QUANTIFIERS = {
    "{}/quant.sf": ("Name\tLength\tEffectiveLength\tTPM\tNumReads\n", "{}\t900\t750.5\t1.5\t{}\n"),
    "{}/abundance.tsv": (
        "target_id\tlength\teff_length\test_counts\ttpm\n",
        "{}\t9\t7.5\t{}\t1.5\n",
    ),
    "{}.genes.results": (
        "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\tFPKM\n",
        "{}\tT1,T2\t9\t7\t{}\t1.5\t2.5\n",
    ),
    "{}_ReadsPerGene.out.tab": ("N_unmapped\t5\t5\t5\nN_noFeature\t1\t2\t3\n", "{}\t{}\t0\t1\n"),
    "id{0}/{0}.rna_seq.augmented_star_gene_counts.tsv": (
        "# gene-model: v36\ngene_id\tgene_type\tunstranded\tstranded_first\ttpm_unstranded\n"
        "N_unmapped\t\t5\t5\t\n",
        "{}\tprotein_coding\t{}\t3\t1.5\n",
    ),
    "{}.htseq.txt": ("", "{}\t{}\n"),
}


@pytest.mark.parametrize("name", QUANTIFIERS)
def test_per_sample_files_are_joined_and_recorded(tmp_path, name):
    (header, row), counts = QUANTIFIERS[name], make_counts()
    files = [tmp_path / name.format(sample) for sample in SAMPLES]
    (tmp_path / "README.txt").write_text("Counts")
    for file, sample in zip(files, SAMPLES, strict=True):
        file.parent.mkdir(exist_ok=True)
        file.write_text(header + "".join(map(row.format, GENES, counts[sample])))
    for source in (tmp_path, files):
        assert tbio.read_expression(source).to_dict("index") == counts.to_dict()
    assert tbio.read_expression(files[0]).index.tolist() == SAMPLES[:1]
    inputs = InputFiles({"data": {"expression": str(tmp_path)}})
    files[1].write_text("changed")
    with pytest.raises(tbio.InputError, match="changed while"):
        inputs.collect_provenance()


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("Hybridization REF\tA1\tB2\ngene_id\tcount\tcount\nTP53|7\t1\t2\nMYC|4\t3\t4\n", None),
        (
            "Hybridization REF\tA1\tA1\tB2\tB2\ngene_id"
            + "\traw_count\tscaled_estimate" * 2
            + "\nTP53|7\t1\t0.1\t2\t0.2\nMYC|4\t3\t0.3\t4\t0.4\n",
            None,
        ),
        (
            "#1.3\n2\t2\t2\t0\nid\tName\tDescription\tA1\tB2\n0\tE1\tTP53\t1\t2\n1\tE2\tMYC\t3\t4\n",
            None,
        ),
        (
            "#1.3\n2\t2\t1\t60\nid\tsymbol\tA1\tB2\n"
            + "age\tna\t50\t60\n" * 60
            + "p\tTP53\t1\t2\nq\tMYC\t3\t4\n",
            None,
        ),
        (
            "Hugo_Symbol\tEntrez_Gene_Id\tA1\tB2\n"
            + "\t5\t9\t9\nNA\t6\t9\t9\n" * 6
            + "TP53\t7\t1\t2\nMYC\t4\t3\t4\n",
            ["TP53", "MYC"],
        ),
        (
            "#Id\tOne\tTwo\n#Id\tx\ty\n#STRING\tNUMBER\tNUMBER\n#1\t1\t1\ngene\tA1\tB2\nTP53\t1\t2\nMYC\t3\t4\n",
            ["TP53", "MYC"],
        ),
        ("\tcase\tcase\ngene\tA1\tB2\nTP53\t1\t2\nMYC\t3\t4\n", ["TP53", "MYC"]),
    ],
)
def test_declared_structure_and_symbols_are_kept(write_file, text, symbols):
    sheet = write_file("y", "id,state\nA1,a\nB2,b\n")
    cohort = load_cohort(write_file("x", text), "state", samples=sheet)
    assert cohort.values.to_numpy().tolist() == [[1, 3], [2, 4]]
    assert (cohort.values.columns if symbols else cohort.genes).tolist() == ["TP53", "MYC"]


def test_maxquant_zeros_are_missing_and_decoys_are_dropped(write_file):
    text = (
        "Protein IDs\tScore\tIntensity\tLFQ intensity a\tLFQ intensity b\tReverse\tPeptide IDs\n"
        "P1\t1.5\t9\t0\t200\t\t1;2\nP2\t2.5\t9\t300\t400\t\t3\nP3\t1\t9\t5\t6\t+\t4\n"
        "CON__P4\t1\t9\t7\t8\t\t5\n"
    )
    actual = tbio.read_expression(write_file("x", text))
    np.testing.assert_array_equal(actual.loc[["a", "b"]], [[np.nan, 300], [200, 400]])


def test_carriage_return_in_a_geo_cell_keeps_the_labels(write_file):
    text = (
        '!Series_title\t"A"\n!Sample_characteristics_ch1\t"tissue: tumor\r"\t"tissue: normal"\n'
        '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n"a"\t1\t2\n!series_matrix_table_end\n'
    )
    assert load_cohort(write_file("x", text.encode()), "tissue").labels.tolist() == [
        "tumor",
        "normal",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "gene,baseMean,log2FoldChange,pvalue\nTP53,5.5,1.5,0.1\nMYC,6.5,2.5,0.2\n",
            "holds statistics",
        ),
        ("gene,p_val,avg_log2FC,pct.1,pct.2\nTP53,0.1,2,0.5,0\nMYC,0.2,3,0.5,0\n", "statistics"),
        ("gene;s1;s2\nTP53;1,5;1.300\nMYC;2,25;2.600\n", "decimals or thousands"),
        ("gene,sample,value\n" + "a,s1,1\nb,s1,2\na,s2,3\nb,s2,4\n" * 2, "long form"),
        ('"",s1,s2\n1,1.5,2\n2,2.5,3\n3,1.5,2\n', "only numbers the rows"),
    ],
)
def test_table_that_is_no_matrix_is_rejected(write_file, text, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.read_expression(write_file("x", text))


def test_ambiguous_table_needs_the_named_parameter(write_file):
    path = write_file("x", "id,u,v\nx,1,2\ny,3,4\n")
    with pytest.raises(tbio.InputError, match="orientation="):
        tbio.read_expression(path)
    assert tbio.read_expression(path, "samples_in_rows").loc["y"].tolist() == [3, 4]
    path = write_file("y", "kind,s1,s2\n" + "a,1,2\na,3,4\nb,5,6\n" * 2)
    with pytest.raises(tbio.InputError, match=r"merge 6 rows into 2.*feature_column"):
        tbio.read_expression(path)
    assert tbio.read_expression(path, feature_column="kind")["a"].tolist() == [2, 3]


def test_gene_that_resembles_an_accession_is_a_feature_and_values_are_writable(write_file):
    actual = tbio.read_expression(write_file("x", "feature,u,v\nDRR1,1,2\nCEBPB,3,4\n"))
    actual.loc["u", "DRR1"] = 9
    assert actual["DRR1"].tolist() == [9, 2]
