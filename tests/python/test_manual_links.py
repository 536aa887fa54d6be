"""The manual's links, and the pages that the source names, exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = ("bindings", "cmake", "codegen", "include", "runtime", "templates", "tools")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^\s)#:]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_source_names_pages_that_exist():
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    missing = [
        (path, page)
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for page in re.findall(rb"docs/[\w-]+\.md", path.read_bytes())
        if not (ROOT / page.decode()).exists()
    ]
    assert missing == []
