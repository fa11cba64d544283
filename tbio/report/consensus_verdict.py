"""The text of a consensus study's verdict and methods."""

from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report import verdict
from tbio.report.verdict import SIGNIFICANCE, describe_comparison, format_difference
from tbio.studies.consensus.context import BETWEENNESS_SOURCES
from tbio.studies.consensus.study import ConsensusResult
from tbio.studies.consensus.votes import TIE_RULE


def _format_metrics(metrics: dict[str, float]) -> str:
    return ", ".join(f"{METRIC_NAMES[name]} {value:.2f}" for name, value in metrics.items())


def build_consensus_verdict(result: ConsensusResult) -> list[str]:
    """Return the verdict. It starts with random genes, which predict well in most cohorts."""
    gains, signature = result.gains, result.signature
    verb = {name: describe_comparison(gain) for name, gain in gains.items()}
    amount = {name: format_difference(gain, "+.3f") for name, gain in gains.items()}
    sentences = [
        f"In a {result.held_out_unit} that it has not seen, the consensus signature "
        f"{verb['random']} degree-matched random genes: the paired gain is {amount['random']}.",
        f"Over {len(result.performance)} cohorts it averages a held-out "
        f"{_format_metrics(result.held_out)}, and the random genes "
        f"{_format_metrics(result.baselines['random'])}. It is ahead of them in "
        f"{gains['random'].counts['cohorts_ahead']}.",
        f"It {verb['hubs']} the hubs, the {result.settings.signature.size} best-connected genes "
        f"({amount['hubs']}), and {verb['correlation']} a consensus by correlation alone "
        f"({amount['correlation']}).",
        f"Its {len(signature)} genes have a median degree of {signature['degree'].median():g}, "
        f"against {result.network_degree:g} in the network.",
    ]
    if result.settings.permutations:
        sentences[-1] += (
            f" Of them, {(signature['fdr'] < SIGNIFICANCE).sum()} score higher than their degree "
            f"explains (FDR below {SIGNIFICANCE:g})."
        )
    if result.published_protocol:
        sentences.append(
            "Picking the best component on the test samples, as the NetRank paper does, would "
            f"claim {_format_metrics(result.published_protocol)}. "
            + verdict.describe_optimism(verdict.is_published_optimistic(result, *result.held_out))
        )
    return sentences


def describe_consensus_methods(result: ConsensusResult) -> list[str]:
    settings, unit = result.settings, result.held_out_unit
    size, cv = settings.signature.size, settings.cv
    rows = "all" if settings.signature.all_samples else "70% of"
    return [
        "Values were put on a log scale, and each gene's probes averaged. Genes were ranked by "
        f"{result.ranker_description}; for survival, a Cox score stands in for the correlation. A "
        f"cohort's signature is its best {size} genes with p < {result.max_p:g}, from {rows} its "
        f"samples. A cancer type's is the {size} genes that most of its cohorts' signatures hold, "
        f"and the universal one the {size} that most types' signatures hold. {TIE_RULE}",
        f"For held-out figures, the vote was repeated without each {unit}, and the result was "
        f"scored in what had been left out, by {cv.repeats} times {cv.folds}-fold "
        "cross-validation (fewer folds in small cohorts), with each patient's samples in one fold. "
        "Imputation, scaling and a PCA of the measured signature genes were fitted on the training "
        f"samples, which also chose one of the first {cv.components} components and its "
        f"sign. The baselines took the same folds; the random one averages {settings.random_draws} "
        "draws that replace each gene by a measured, degree-matched one. Intervals are t-intervals "
        f"from a jackknife that leaves out one {unit} at a time. Gains and fractions count "
        "Spearman's r as (1 + r) / 2, which has the scale of an AUROC.",
        "The published protocol is that of Al-Fatlawi et al. (Front Bioinform 2022, "
        "doi:10.3389/fbinf.2022.780229): vote on 70% of every cohort, run a PCA on the other 30%, "
        "and take the component and sign that score best there.",
        f"A gene's p-value compares its score, summed over cohorts, with {settings.permutations} "
        "permutations of the associations among degree-matched genes. Its FDR is over all genes. "
        "The FDR of a gene set or list compares its overlap with those of the universal signatures "
        "from as many permutations of each cohort's phenotype. "
        "Betweenness is the fraction of shortest paths that pass through a gene, estimated from "
        f"{BETWEENNESS_SOURCES} starting genes in any larger network.",
    ]
