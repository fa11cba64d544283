"""The ``plot_*`` methods and the HTML verdict of each kind of result."""

from html import escape

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import tbio
from tbio.report.writer import build_report
from tbio.studies.cohort_simulation import simulate_cohorts
from tbio.studies.prioritize.simulation import simulate_genome
from tbio.studies.sequence_simulation import simulate_genes

OPTIONS = {"max_features": 3, "random_draws": 2, "folds": 3, "repeats": 1, "published_folds": 3}


def draw_plot(result, name):
    """Return the axes of a plot, after checking the result's HTML too."""
    verdict = [sentence for part in build_report(result).fragments for sentence in part.verdict]
    assert escape(verdict[0]) in result._repr_html_()
    axes = Figure().subplots()
    assert getattr(result, f"plot_{name}")(axes) is axes
    return axes


def compute_area(line):
    return np.trapezoid(line.get_ydata(), line.get_xdata())


def test_signature_and_validation_plots(make_planted_cohort):
    X, y = make_planted_cohort(features=20, effect=1)
    y = y.replace("c1", r"$\undefined$")
    result = tbio.find_signature(X, y, "correlation", positive_label=r"$\undefined$", **OPTIONS)
    other = make_planted_cohort(features=20, effect=1, seed=1)[0].add_prefix("new", axis=0)
    for scored in (result, tbio.evaluate_predictor(result, other, y.to_numpy())):
        roc = draw_plot(scored, "roc")
        assert compute_area(roc.lines[0]) == pytest.approx(scored.held_out["auroc"], abs=0.005)
        roc.figure.draw_without_rendering()
        assert draw_plot(scored, "calibration").get_ylabel() == "Observed risk"
        assert draw_plot(scored, "decision_curve").get_ylabel() == "Net benefit"
    axes = result.plot_sizes()
    assert axes.figure is pyplot.gcf()
    pyplot.close(axes.figure)
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), result.ifs["held_out_auroc"])


def test_continuous_outcome_has_no_roc_curve(make_planted_cohort):
    X = make_planted_cohort(features=10)[0]
    result = tbio.find_signature(X, tbio.Continuous(X["g0"] + X["g1"]), "correlation", **OPTIONS)
    points = draw_plot(result, "calibration").collections[0].get_offsets()
    np.testing.assert_array_equal(points, result.predictions[["truth", "prediction"]])
    with pytest.raises(tbio.InputError, match="needs an outcome of classes"):
        draw_plot(result, "roc")
    with pytest.raises(tbio.InputError, match="needs an outcome of classes"):
        result.predict_proba(X)


def test_league_plot(make_planted_cohort):
    X, y = make_planted_cohort(features=20, effect=1)
    result = tbio.compare_methods(X, y, ["correlation"], ["knn", "naive_bayes"], **OPTIONS)
    points = draw_plot(result, "league").collections[1].get_offsets()
    np.testing.assert_array_equal(points[:, 0], result.league[result.metric])


def test_cohort_plot():
    simulation = simulate_cohorts(4, 2, 30, 300)
    options = {"size": 10, "repeats": 1, "random_draws": 2, "permutations": 8}
    result = tbio.find_consensus(simulation.cohorts, simulation.edges, **options)
    actual = draw_plot(result, "cohorts").lines[0].get_xdata()
    np.testing.assert_array_equal(actual, result.performance["held_out"])


def test_precision_recall_plot():
    genome = simulate_genome(300)
    result = tbio.prioritize_genes(genome.network, None, genome.positives, folds=3, cache=False)
    actual = draw_plot(result, "precision_recall").lines[0].get_ydata()
    np.testing.assert_array_equal(actual, result.precision_recall.iloc[:, 0])


def test_sequence_roc_plot():
    genes = simulate_genes(20, 30)
    result = tbio.classify_sequences(*genes, "codons", "logistic", published_models=[], folds=3)
    area = compute_area(draw_plot(result, "roc").lines[0])
    assert area == pytest.approx(result.held_out["auroc"], abs=0.005)
