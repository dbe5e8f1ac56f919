"""The manual's relative links and anchors lead somewhere, and its index lists every page."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors_of(page):
    """The anchors that GitHub gives a page's headings. It numbers those that repeat."""
    tokens, seen, anchors = tokens_of(page), Counter(), set()
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            parts = tokens[position + 1].children
            text = "".join(each.content for each in parts if each.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return anchors


def links_of(page):
    """Yield each relative link or image as it is written, with its file and its anchor."""
    for token in tokens_of(page):
        for part in token.children or ():
            link = part.attrGet("href") or part.attrGet("src")
            if link and not (url := urlsplit(link)).scheme:
                target = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield link, target, unquote(url.fragment)


def broken_links_of(page):
    return [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links_of(page) == []


def test_the_index_lists_every_page():
    listed = {target for _, target, _ in links_of(INDEX)}
    assert set(ROOT.glob("docs/**/*.md")) - listed - {INDEX} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A host's `x.y/z`\n# Twice\n# Twice\n```\n# Code\n[skipped](gone.md)\n```\n"
        "[a](#a-hosts-xyz) [b](page.md#twice-1) [c](#twice-2) [d](#code) [e](gone.md)\n"
    )
    assert broken_links_of(page) == ["#twice-2", "#code", "gone.md"]
