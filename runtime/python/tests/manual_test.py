"""The manual's examples run, and its pages' links to each other lead somewhere."""

import re
from pathlib import Path

import pytest

import cdynamo
from runtime.python.tests.testing.source_modules import define_module

ROOT = Path(__file__).parents[3]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = {name: re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE) for name, text in PAGES.items()}

# What a page may assume that its reader has. The first ones that a newcomer reads assume nothing.
GIVEN = """
import torch, cdynamo
model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), torch.randn(8, 4)
"""
FIRST_PAGES = ("README.md", "docs/getting_started.md")


@pytest.mark.parametrize("name", sorted(name for name, examples in EXAMPLES.items() if examples))
def test_examples_run_in_order(name, monkeypatch, tmp_path):
    with cdynamo.config.patch(debug_backend_override="", debug_dynamo_config_override=""):
        define_module(monkeypatch, tmp_path, "page", "\n".join([GIVEN * (name not in FIRST_PAGES), *EXAMPLES[name]]))


def anchors(text):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.MULTILINE)
    }


def test_links_between_pages_resolve():
    links = [
        (name, f"docs/{page}" if page else name, anchor)
        for name, text in PAGES.items()
        for page, anchor in re.findall(r"\]\((?:docs/)?(\w+\.md)?(?:#([\w-]+))?\)", text)
    ]
    assert len(links) > 50 and all(EXAMPLES[name] for name in FIRST_PAGES)
    assert [link for link in links if link[1] not in PAGES or link[2] not in {"", *anchors(PAGES[link[1]])}] == []
