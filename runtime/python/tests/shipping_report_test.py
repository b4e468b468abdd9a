"""The page that `explain` saves, as a parser and as a browser see it."""

import html
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
import torch

import cdynamo
from runtime.python.tests.testing.source_modules import define_module

HOSTILE = '</code></pre></style><img id="injected" src="x"><script>document.title = "injected"</script>'
SOURCE = f"""
    import torch, cdynamo

    def block(x, label):
        y = (x @ x).relu().sort().values  # {HOSTILE}
        cdynamo.graph_break(msg=label)
        return y.softmax(-1) * len(label)

    def program(label):
        return [block(torch.ones(size, size), label) for size in (4, 6)]
"""
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def report(monkeypatch, tmp_path):
    module = define_module(monkeypatch, tmp_path, "<b>model", SOURCE)
    module.program.__qualname__ = HOSTILE + "\udc80"
    return cdynamo.explain(module.program)(HOSTILE)


def saved(report, directory):
    report.save_html(directory / "report.html")
    return (directory / "report.html").read_text(encoding="utf-8")


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_it_has_every_part(report, tmp_path):
    page = Page(saved(report, tmp_path))
    for text in (
        "y.softmax(-1)",
        report.break_reasons[0].remedy,
        "x is float32[4, 4]",
        "size at dimension 0 is 6",
        "matmul",
        "sort",
    ):
        assert text in page.text
    kinds = [attributes.get("class", "") for _, attributes in page.elements]
    assert kinds.count("graph") == report.graph_count and "broken" in kinds
    assert kinds.count("launch") == sum(len(each.launches) for each in report.compilations) > report.graph_count


def test_launches_know_their_times_and_what_they_read():
    report = cdynamo.explain(lambda x: (x @ x).relu().sort().values.sum(0) + x[0].sin())(torch.ones(64, 64))
    ((product, sort, total),) = (each.launches for each in report.compilations)
    assert product.description.startswith("matmul") and sort.is_aten and sort.description.startswith("call sort")
    assert [(each.producers, each.runs) for each in (product, sort, total)] == [([], 1), ([0], 1), ([1], 1)]
    assert all(each.seconds > 0 for each in (product, sort, total))


def test_users_text_stays_text_and_nothing_is_fetched(report, tmp_path):
    page = Page(saved(report, tmp_path))
    assert page.text.count(HOSTILE) >= 4 and "<b>model.py" in page.text
    assert not {name for name, _ in page.elements} & {"img", "link", "script"} and "url(" not in page.text
    assert all(
        attributes.get("href", "#").startswith("#") and "src" not in attributes for _, attributes in page.elements
    )
    ((name, frame),) = Page(report._repr_html_()).elements
    assert name == "iframe" and "sandbox" in frame and "Time per kernel" in frame["srcdoc"]


def test_a_failed_save_leaves_nothing(report, tmp_path):
    before = set(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="missing/report.html"):
        report.save_html(tmp_path / "missing/report.html")
    assert set(tmp_path.iterdir()) == before


PROBE = """<script>
const rows = [...document.querySelectorAll(".graph[open] .launch")].map(row => row.getBoundingClientRect());
document.body.dataset.facts = JSON.stringify({
  injected: document.title == "injected" || document.getElementById("injected") != null,
  overflows: document.documentElement.scrollWidth > innerWidth,
  height: document.body.offsetHeight,
  rows: rows.length,
  wires: [...document.querySelectorAll(".graph[open] svg")].reduce((sum, svg) => sum + svg.clientHeight, 0),
  rowHeights: rows.reduce((sum, row) => sum + row.height, 0),
});
</script>"""


def in_browser(report, directory):
    """Without the page's policy, which would stop the probe and hide an injection."""
    markup = re.sub(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", saved(report, directory))
    (directory / "probed.html").write_text(markup + PROBE, encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1000,800", "--dump-dom"]
    command = [CHROMIUM, *options, f"--user-data-dir={directory}/profile", (directory / "probed.html").as_uri()]
    dom = subprocess.run(
        command, env={"HOME": str(directory), "PATH": "/usr/bin:/bin"}, capture_output=True, text=True, timeout=120
    ).stdout
    return json.loads(html.unescape(re.search(r'data-facts="([^"]*)"', dom)[1]))


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_a_browser_runs_none_of_the_users_text(report, tmp_path):
    facts = in_browser(report, tmp_path)
    assert not facts["injected"] and not facts["overflows"] and facts["rows"] > 0


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_a_thousand_ops_fit_a_few_screens_with_their_wires_in_line(tmp_path):
    layer = [torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.GELU()]
    report = cdynamo.explain(torch.nn.Sequential(*layer * 250).requires_grad_(False))(torch.ones(8, 16))
    assert report.op_count >= 1000
    facts = in_browser(report, tmp_path)
    assert facts["rows"] >= 500 and facts["wires"] == facts["rowHeights"]
    assert not facts["overflows"] and facts["height"] < 4 * 800
