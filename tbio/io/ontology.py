"""An ontology in OBO format, as the Gene Ontology publishes it."""

import io

import pandas as pd
from scipy import sparse

from tbio.data.gene_sets import Ontology
from tbio.errors import InputError
from tbio.io.streams import FilePath, InputFile

# obonet is several times as fast without the definitions and synonyms.
_USED_TAGS = ("[", "id:", "name", "alt_id", "is_a:", "relationship", "is_obsolete", "replaced_by")


def read_ontology(path: FilePath) -> Ontology:
    import obonet  # slow to load, and most runs read no ontology

    lines = (line for line in InputFile(path).iter_lines() if line.startswith(_USED_TAGS))
    text = "".join(["ontology: input\n", *lines])
    try:
        graph = obonet.read_obo(io.StringIO(text.replace("\n[", "\n\n[")), ignore_obsolete=False)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not valid OBO ({error!r}). Download it again.") from None
    stanzas = dict(graph.nodes.items())
    active = {term: tags for term, tags in stanzas.items() if tags.get("is_obsolete") != "true"}
    if not active:
        raise InputError(f"{path} has no [Term] stanzas. Give an ontology in OBO format.")
    terms = pd.DataFrame(active.values(), pd.Index(active, name="id"), ["name", "namespace"], "str")
    links = pd.DataFrame(list(graph.edges), columns=["child", "parent", "relation"])
    links = links[links["relation"].isin(["is_a", "part_of"])]
    child, parent = (terms.index.get_indexer(pd.Index(links[key])) for key in ("child", "parent"))
    is_known = (child >= 0) & (parent >= 0)
    pairs = child[is_known], parent[is_known]
    parents = sparse.csr_array((is_known[is_known], pairs), shape=(len(terms), len(terms)))
    new_ids = {old: new for old, tags in stanzas.items() for new in tags.get("replaced_by", ())[:1]}
    new_ids |= {old: term for term, tags in stanzas.items() for old in tags.get("alt_id", ())}
    replacements = {old: new_ids.get(new, new) for old, new in new_ids.items()}
    return Ontology(terms.fillna(""), parents, replacements)
