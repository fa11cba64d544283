"""Held-out figures of the prioritisation methods on public data, found through ``TBIO_DATA``."""

import argparse

import numpy as np
import pandas as pd

import tbio
from experiments.cohorts import get_data_directory

GENE_LIST_FILES = {"TSGene 2": "TSGene2.Human_TSGs.txt.gz", "ONGene": "ongene_human.txt.gz"}


def get_public_files(gene_list: str = "TSGene 2") -> dict:
    network, annotation = get_data_directory() / "network", get_data_directory() / "annotation"
    return {
        "network": network / "9606.protein.links.v9.1.min400.txt.gz",
        "names": network / "9606.protein.info.v9.1.txt.gz",
        "gene_sets": [
            annotation / "go/goa_human.2019-01-14.gaf.gz",
            annotation / "gene_sets/kegg.2011-03.symbols.gmt.gz",
        ],
        "ontology": annotation / "go/go.2019-01-27.obo.gz",
        "positives": annotation / "gene_lists" / GENE_LIST_FILES[gene_list],
    }


def format_overrides(files: dict) -> list[str]:
    """Return ``files`` as ``data.`` overrides for the command line."""
    return [
        f"data.{key}=[{','.join(map(str, value))}]"
        if isinstance(value, list)
        else f"data.{key}={value}"
        for key, value in files.items()
    ]


def load_public_genome(gene_list: str = "TSGene 2", *, text_mining: bool = True):
    files = get_public_files(gene_list)
    if text_mining:
        network = tbio.read_network(files["network"], files["names"])
    else:
        detailed = str(files["network"]).replace("links.", "links.detailed.")
        network = tbio.read_network(detailed, files["names"], without=["textmining"])
    sets = tbio.read_gene_sets(files["gene_sets"], files["ontology"])
    return network, sets, tbio.read_gene_list(files["positives"]).index


def main() -> None:
    rows = ["TSGene 2", "ONGene", "no text mining", "shuffled"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--also", nargs="*", default=["logistic", "count", "gnn"])
    options = parser.parse_args()
    # These metrics do not depend on the full IFS curves of the published protocol.
    selection = tbio.TermSelection(max_features=500 if "count" in options.also else 1)
    for row in options.rows:
        gene_list = row if row in GENE_LIST_FILES else "TSGene 2"
        network, sets, known = load_public_genome(gene_list, text_mining=row != "no text mining")
        if row == "shuffled":
            count = network.genes.isin(known).sum()
            known = np.random.default_rng(0).choice(network.genes, count, replace=False)
        result = tbio.prioritize_genes(network, sets, known, also=options.also, selection=selection)
        table = pd.DataFrame(result.methods | result.baselines).loc[["auprc", "auroc"]].T
        table = table.assign(matched_auroc=pd.Series(result.matched_auroc))
        print(
            f"{row}: {len(result.known)} of {len(network.genes):,} genes", table.round(3), sep="\n"
        )
        print(f"Published protocol: MCC {result.published_protocol['mcc']:.3f}", flush=True)


if __name__ == "__main__":
    main()
