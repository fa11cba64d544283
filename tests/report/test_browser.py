"""Each study's report in Chromium: on a desktop, on a phone and in print."""

import io
import re
from itertools import combinations

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from playwright.sync_api import expect
from pypdf import PdfReader

import tbio
from tbio.report.page import Section, write_page
from tbio.report.term_figures import plot_term_graph
from tbio.studies.cohort_simulation import simulate_cohorts
from tbio.studies.prioritize.simulation import simulate_genome
from tbio.studies.sequence_simulation import simulate_genes
from tests.browser import launch_chromium

OPTIONS = {"max_features": 4, "random_draws": 2, "published_folds": 3}
GET_LAST_ROWS = """[...document.querySelectorAll("tbody")].flatMap((body) =>
    [...body.lastElementChild?.cells ?? []].length ? [body.lastElementChild.textContent] : [])"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def run_study(study, make_planted_cohort):
    X, y = make_planted_cohort(features=70)
    match study:
        case "signature":
            options = OPTIONS | {"size": 60, "max_features": 60}
            return tbio.find_signature(X, y, ranker="correlation", **options)
        case "compare":
            return tbio.compare_methods(X, y, ["chi2", "mrmr"], ["knn"], **OPTIONS)
        case "validate":
            signature = tbio.find_signature(X, y, ranker="correlation", **OPTIONS)
            X, y = make_planted_cohort(features=70, samples=30, seed=1)
            return tbio.evaluate_predictor(signature, X.add_prefix("new", 0), y.add_prefix("new"))
        case "sequence":
            genes = simulate_genes(20, 20)
            return tbio.classify_sequences(*genes, "codons", "logistic", published_models=[])
        case "consensus":
            simulation = simulate_cohorts(4, 2, 30, 200)
            options = {"size": 20, "repeats": 1, "random_draws": 2, "permutations": 32}
            return tbio.find_consensus(simulation.cohorts, simulation.edges, **options)
        case "prioritize":
            selection = tbio.TermSelection(max_features=8, folds=3)
            options = {"selection": selection, "folds": 3, "method": "logistic", "cache": False}
            return tbio.prioritize_genes(**vars(simulate_genome(300)), **options)


def remove_whitespace(text):
    return re.sub(r"\s", "", text)


def print_text(page):
    pages = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    return remove_whitespace("".join(pdf_page.extract_text() for pdf_page in pages))


@pytest.mark.parametrize(
    "study", ["signature", "compare", "validate", "sequence", "consensus", "prioritize"]
)
def test_report_fits_screens_and_prints_every_table(study, browser, make_planted_cohort, tmp_path):
    result, requests, errors = run_study(study, make_planted_cohort), [], []
    report_url = tbio.write_report(result, tmp_path / "run").as_uri()
    with browser.new_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(report_url)
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert not [name for name in page.locator("th").all_inner_texts() if "_" in name]
        genes = getattr(result, "candidates", getattr(result, "signature", {"gene": []}))["gene"]
        assert set(genes) <= {cell.strip() for cell in page.locator("td").all_text_contents()}
        printed = print_text(page)
        for row in page.evaluate(GET_LAST_ROWS):
            assert remove_whitespace(row) in printed
    assert not errors
    assert [url for url in requests if not url.startswith("data:")] == [report_url]


def test_phone_reader_searches_scrolls_and_enlarges(browser, tmp_path):
    genes = [f"<b>GENE{index}" for index in range(120)]
    table = pd.DataFrame({"gene": genes, **{f"own_score_{index}": 0.5 for index in range(9)}})
    edges = pd.DataFrame({"parent": ["a"], "term": "b", "parent_name": "a", "name": "b"})
    sections = [
        Section("Genes", figure=("graph", lambda: plot_term_graph(edges, ["b"])), table=table)
    ]
    write_page(tmp_path, sections, title="Title", verdict=[], caveats=[])
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".scroll-hint")).to_be_visible()
        page.get_by_label("Enlarge the figure").check()
        assert page.locator("img").bounding_box()["width"] > 2 * 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.get_by_label("Search Genes").fill("gene119")
        expect(page.locator("td:first-child:visible")).to_have_text([genes[-1]])
        expect(page.locator("output")).to_have_text("1 of 120 rows")
        page.set_viewport_size({"width": 1280, "height": 800})
        expect(page.locator(".scroll-hint")).to_be_hidden()
        printed = print_text(page)
    assert re.findall(r"<b>GENE\d+(?=0\.500)", printed) == genes


@settings(max_examples=5)
@given(st.integers(1, 35), st.sampled_from(["PLANTED term", "regulation of transcription " * 4]))
def test_ontology_labels_do_not_overlap(term_count, name):
    terms = [f"term{index}" for index in range(term_count)]
    edges = pd.DataFrame({"term": terms, "name": name, "parent": "root", "parent_name": name})
    figure = plot_term_graph(edges, terms)
    figure.set_layout_engine("constrained")
    FigureCanvasAgg(figure).draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == term_count + 1
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
