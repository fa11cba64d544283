import gzip
import io
import json
import re
import socket
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import tbio
from tbio.io.cohort import load_cohort
from tbio.io.cohort_table import read_cohorts
from tbio.io.gene_lists import read_gene_list
from tbio.io.sources import resolve_sources
from tests.command import run_tbio

ENSEMBL = "ftp.ensembl.org/pub/release-116/fasta/homo_sapiens"
GEO = "ftp.ncbi.nlm.nih.gov/geo"
PNI = f"{GEO}/series/GSE102nnn/GSE102238/matrix/GSE102238_series_matrix.txt.gz"
STRING = "stringdb-downloads.org/download/protein.{0}/9606.protein.{0}.txt.gz"
GO = "release.geneontology.org/2026-08-05"
TABLE = "www.ncbi.nlm.nih.gov/geo/query/acc.cgi?targ=self&acc=GPL19072&form=text&view=data"


def format_tsv(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def compress_tsv(*rows):
    return gzip.compress(format_tsv(*rows).encode())


def build_series_matrix():
    titles = [
        f"{group}Perineural_Invasion_{number}_{tissue}"
        for group in ("", "Absence_of_")
        for number in range(1, 7)
        for tissue in ("tumor", "normal")
    ]
    values = np.random.default_rng(0).normal(8, 1, (5, 24)).round(2)
    return compress_tsv(
        ["!Series_geo_accession", "GSE102238"],
        ["!Sample_title", *titles],
        ["!Sample_characteristics_ch1", *["tissue: pancreas"] * 24],
        [
            "!Sample_characteristics_ch1",
            *(f"survival time(day): {index // 2}" for index in range(24)),
        ],
        ["!Sample_platform_id", *["GPL19072"] * 24],
        ["!series_matrix_table_begin"],
        ["ID_REF", *(f"GSM{index + 10}" for index in range(24))],
        *([f"p{index}", *row] for index, row in enumerate(values)),
        ["!series_matrix_table_end"],
    )


def build_platform_table(heading):
    rows = [["ID", "SPOT", heading], *([f"p{index}", "x", f"G{index}"] for index in range(5))]
    return format_tsv(
        ["^PLATFORM = GPL19072"], ["!platform_table_begin"], *rows, ["!platform_table_end"]
    )


@pytest.fixture(autouse=True)
def _populate_mirror(mirror):
    archive = io.BytesIO()
    with ZipFile(archive, "w") as zipped:
        drivers = format_tsv(
            ["COHORT", "SYMBOL"], ["a", "G0"], ["b", "G0"], ["a", "G1"], ["a", "GONE"]
        )
        zipped.writestr("2024-06-18_IntOGen-Drivers/Compendium_Cancer_Genes.tsv", drivers)
    transcripts = [f"ENST{index:011}" for index in range(12)]
    obo = (
        "format-version: 1.2\n\n[Term]\nid: GO:1\nname: root\nnamespace: biological_process\n\n"
        "[Term]\nid: GO:2\nname: leaf\nnamespace: biological_process\nis_a: GO:1 ! root\n"
    )
    mirror.files |= {
        PNI: build_series_matrix(),
        TABLE: build_platform_table("GENE_SYMBOL"),
        STRING.format("links.v12.0"): compress_tsv(
            ["protein1 protein2 combined_score"], ["9606.P0 9606.P1 900"], ["9606.P1 9606.P2 500"]
        ),
        STRING.format("info.v12.0"): compress_tsv(
            ["#string_protein_id", "preferred_name"], *([f"9606.P{n}", f"G{n}"] for n in range(3))
        ),
        f"{GO}/ontology/go-basic.obo": obo,
        f"{GO}/annotations/gaf/HUMAN-uniprot.gaf.gz": compress_tsv(
            ["UniProtKB", "Q1", "G1", "enables", "GO:2", "x", "IDA", "", "P", *"xxxxxxxx"]
        ),
        "rest.kegg.jp/list/pathway/hsa": "hsa00010\tGlycolysis - Homo sapiens (human)\n",
        "rest.kegg.jp/link/hsa/pathway": "path:hsa00010\thsa:1\npath:hsa00010\thsa:2\n",
        "rest.kegg.jp/list/hsa": "hsa:1\tCDS\t1\tG1, OLD; a gene\nhsa:2\tCDS\t1\tunnamed, odd\n",
        "bioinfo.uth.edu/TSGene/Human_TSGs.txt": format_tsv(["GeneID", "GeneSymbol"], [1, "G1"]),
        "www.intogen.org/download?file=IntOGen-Drivers-20240920.zip": archive.getvalue(),
        f"{ENSEMBL}/cds/Homo_sapiens.GRCh38.cds.all.fa.gz": (
            compress_tsv(
                *([f">{name}.2 cds\nATG{'GCA' * index}"] for index, name in enumerate(transcripts))
            )
        ),
        "ftp.ncbi.nlm.nih.gov/refseq/MANE/MANE_human/release_1.5/MANE.GRCh38.v1.5.summary.txt.gz": (
            compress_tsv(
                ["#NCBI_GeneID", "symbol", "Ensembl_nuc", "MANE_status"],
                *(
                    [f"GeneID:{index}", f"G{index}", f"{transcripts[index]}.1", "MANE Select"]
                    for index in range(11)
                ),
                [0, "G0", f"{transcripts[11]}.1", "MANE Plus Clinical"],
            )
        ),
    }


def test_pni_series_resolves_with_phenotypes_and_symbols(mirror):
    Path("gse102238").mkdir()
    data = resolve_sources({"expression": "gse102238", "samples": None, "platform": None})
    cohort = load_cohort(**data, label="pni", patient="patient", tissue="tissue")
    assert cohort.labels.tolist() == ["yes"] * 12 + ["no"] * 12
    assert (cohort.patients.nunique(), set(cohort.tissues)) == (12, {"tumor", "normal"})
    assert cohort.genes["p3"] == "G3"
    assert tbio.read_samples(data["samples"])["os_days"]["GSM14"] == 2
    assert mirror.requested[1] == f"{GEO}/platforms/GPL19nnn/GPL19072/annot/GPL19072.annot.gz"


def test_platform_without_symbols_is_skipped_with_warning(mirror):
    mirror.files[TABLE] = build_platform_table("SEQUENCE")
    with pytest.warns(UserWarning, match="no gene symbols"):
        assert resolve_sources({"expression": "GSE102238", "platform": None})["platform"] is None


@pytest.mark.parametrize("fault", [404, 500, "<html>Log in</html>"])
def test_failed_optional_platform_warns_and_named_platform_raises(mirror, fault):
    mirror.files[TABLE] = fault
    with pytest.warns(UserWarning, match=r"no gene symbols.*Cannot download"):
        data = resolve_sources({"expression": "GSE102238", "platform": None})
    assert (data["platform"], tbio.read_expression(data["expression"]).shape) == (None, (24, 5))
    with pytest.raises(tbio.InputError, match="Cannot download"):
        resolve_sources({"expression": "GSE102238", "platform": "GPL19072"})


def test_rna_seq_series_resolves_to_ncbi_counts(mirror):
    url = "www.ncbi.nlm.nih.gov/geo/download/?"
    mirror.files[f"{GEO}/series/GSEnnn/GSE7/matrix/GSE7_series_matrix.txt.gz"] = compress_tsv(
        ["!Series_geo_accession", "GSE7"],
        ["!Sample_characteristics_ch1", "tissue: tumor", "tissue: normal", "tissue: tumor"],
        ["!series_matrix_table_begin"],
        ["ID_REF", "GSM1", "GSM2", "GSM3"],
        ["!series_matrix_table_end"],
    )
    name = "GSE7_raw_counts_GRCh38.p13_NCBI.tsv.gz"
    settings = {"expression": "GSE7", "samples": None, "platform": None}
    with pytest.raises(tbio.InputError, match=r"has no values.*samples=GSE7"):
        resolve_sources(settings)
    mirror.files |= {
        f"{url}type=rnaseq_counts&acc=GSE7&format=file&file={name}": (
            compress_tsv(["GeneID", "GSM2", "GSM1"], [7157, 5, 6], [1956, 7, 8], [672, 0, 9])
        ),
        f"{url}format=file&type=rnaseq_counts&file=Human.GRCh38.p13.annot.tsv.gz": compress_tsv(
            ["GeneID", "Symbol", "Description"], [1956, "EGFR", "a"], [7157, "TP53", "b"]
        ),
    }
    cohort = load_cohort(**resolve_sources(settings), label="tissue")
    assert cohort.labels.to_dict() == {"GSM1": "tumor", "GSM2": "normal"}
    assert cohort.values["7157"].tolist() == [6, 5]
    assert cohort.genes.to_dict() == {"7157": "TP53", "1956": "EGFR"}


def test_multi_platform_series_error_lists_platforms(mirror):
    directory = f"{GEO}/series/GSEnnn/GSE781/matrix/"
    mirror.files[directory] = "".join(
        f'<a href="GSE781-GPL{number}_series_matrix.txt.gz">' for number in (96, 97)
    )
    with pytest.raises(tbio.InputError, match="'GSE781-GPL96', 'GSE781-GPL97'"):
        resolve_sources({"expression": "GSE781"})
    mirror.files[f"{directory}GSE781-GPL97_series_matrix.txt.gz"] = build_series_matrix()
    assert len(tbio.read_expression(resolve_sources({"input": "GSE781-GPL97"})["input"])) == 24


def test_prioritization_sources_resolve_and_are_cached(mirror, capsys):
    source_names = {"network": "STRING", "gene_sets": ["go", "kegg"], "positives": "tsgene"}
    settings = source_names | {
        "names": None,
        "ontology": None,
        "exclude": "intogen",
        "negatives": None,
    }
    data = resolve_sources(settings)
    assert tbio.read_network(data["network"], data["names"]).genes.tolist() == ["G0", "G1", "G2"]
    sets = tbio.read_gene_sets(data["gene_sets"], data["ontology"])
    assert dict(sets) == {"GO:1": ["G1"], "GO:2": ["G1"], "hsa00010": ["2", "G1"]}
    assert read_gene_list(data["positives"]).index.tolist() == ["G1"]
    assert set(read_gene_list(data["exclude"]).index) == {"G0", "G1", "GONE"}
    assert "academic" in capsys.readouterr().err
    assert mirror.delays == [0.4] * 3
    mirror.requested.clear()
    assert (resolve_sources(settings), mirror.requested) == (data, [])


def test_sequence_sources_resolve():
    with pytest.warns(UserWarning, match="no coding sequence for 'GONE'"):
        data = resolve_sources({"positives": "intogen", "negatives": "cds"})
    assert tbio.read_sequences(data["positives"]).to_dict() == {"G0": "ATG", "G1": "ATGGCA"}
    others = set(tbio.read_sequences(data["negatives"]).index)
    assert others == {f"G{index}" for index in range(2, 11)}
    sampled = tbio.read_sequences(resolve_sources(data | {"negatives": "cds-sample"})["negatives"])
    assert len(others & set(sampled.index)) == len(sampled) == 6


def test_renamed_positives_are_joined_by_id_and_are_not_negatives(mirror):
    mirror.files["bioinfo.uth.edu/TSGene/Human_TSGs.txt"] = format_tsv(
        ["GeneID", "GeneSymbol"], [1, "G1"], [2, "OLD2"], [3, "G4"], [999, "G5"]
    )
    data = resolve_sources({"positives": "tsgene", "negatives": "cds"})
    positives = set(tbio.read_sequences(data["positives"]).index)
    assert positives == {"G1", "G2", "G3", "G5"}
    negatives = set(tbio.read_sequences(data["negatives"]).index)
    assert negatives == {f"G{index}" for index in range(11)} - positives


@pytest.mark.parametrize("setting", [{"genes": "tsgene"}, {"genes": "intogen"}])
def test_damaged_download_or_derived_file_is_restored(setting):
    path = Path(resolve_sources(setting)["genes"])
    expected = path.read_bytes()
    path.write_bytes(expected[:-3] + bytes(3))
    assert Path(resolve_sources(setting)["genes"]).read_bytes() == expected


def test_table_of_cohorts_may_mix_accessions_and_files(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/GSE1").write_text(format_tsv(["id", "y", "a", "b"], ["s", "u", 1, 2], "tv34"))
    rows = ["name", "file", "phenotype_column"], ["far", "GSE102238", "pni"], ["near", "GSE1", "y"]
    (tmp_path / "mine/cohorts.tsv").write_text(format_tsv(*rows))
    cohorts = read_cohorts(resolve_sources({"cohorts": "mine/cohorts.tsv"})["cohorts"])
    assert [cohort.values.shape for cohort in cohorts] == [(24, 5), (2, 2)]


def test_local_files_take_precedence_and_labels_are_not_resolved(mirror):
    Path("string").touch()
    data = {"network": "string", "names": None, "label": "go", "positive_label": "GSE1"}
    assert (resolve_sources(data), mirror.requested) == (data, [])


def test_soft_file_needs_no_platform_fetched(mirror):
    Path("family.soft").write_text("^DATABASE = GeoMiame\n")
    data = {"expression": "family.soft", "platform": "GPL96"}
    assert (resolve_sources(data), mirror.requested) == (data, [])


def test_versions_and_channels_choose_the_files(mirror):
    with pytest.raises(tbio.InputError, match=r"links\.detailed\.v12\.5"):
        resolve_sources({"network": "string@12.5", "without_channels": ["textmining"]})
    for name in ("string@../x", "string@12"):
        with pytest.raises(tbio.InputError, match=r"like string@12\.0"):
            resolve_sources({"network": name})


def test_offline_error_lists_files_for_manual_download(mirror, monkeypatch):
    def raise_dns_error(*_, **__):
        raise socket.gaierror("no such host")

    monkeypatch.setattr(socket, "getaddrinfo", raise_dns_error)
    settings = {"network": "string", "names": None, "gene_sets": ["go", "kegg"], "ontology": None}
    with pytest.raises(tbio.InputError) as failure:
        resolve_sources(settings)
    for address, path in re.findall(r"https://(\S+)\n +as (.*)", str(failure.value)):
        if content := mirror.files.get(address):
            Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert all(map(Path.is_file, map(Path, resolve_sources(settings)["gene_sets"])))
    assert set(mirror.delays) == {0.4}


def test_paper_preset_runs_from_accession(tmp_path):
    arguments = (
        "experiment=paper/pni data.expression=GSE102238 data.label=pni data.positive_label=yes "
        "data.patient=patient data.tissue=tissue data.network=string data.gene_sets=[go,kegg] "
        "ranker=correlation rankers=[] models=[] cv.folds=3 out=run"
    )
    run_tbio(tmp_path, *arguments.split())
    assert len(json.loads(Path("run/summary.json").read_text())["inputs"]) == 8
    assert "expression: GSE102238" in Path("run/config.yaml").read_text()
