"""The manual's links, source paths and commands are valid, and its generated pages are current."""

import re
import runpy
from itertools import pairwise

import pytest
from manual_pages import CODE_BLOCK, PAGES, get_cli_arguments, get_page_id, read_shell_lines

from gazenet import cli
from gazenet.commands.benchmark import STEPS

from helpers.paths import FORMAT_1, REPOSITORY_ROOT

for_each_page = pytest.mark.parametrize("page", PAGES, ids=get_page_id)
PLACEHOLDER_VALUES = {
    ("--run", "runs/mine"): str(FORMAT_1),
    ("--model", "runs/mine"): str(FORMAT_1),
    ("--run", "runs/network"): "network",
    ("--model", "runs/detector"): "detector",
    ("--saliency", "runs/detector"): "detector",
    ("--config", "CONFIG"): "actions",
    ("--seeds", "N"): "2",
}


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_links(page):
    """Return the target path and the anchor of each relative link."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in links]


@for_each_page
def test_relative_links_and_anchors_exist(page):
    broken_links = [
        (target, anchor)
        for target, anchor in read_links(page)
        if not target.exists() or (anchor and anchor not in read_anchors(target))
    ]
    assert broken_links == []


@for_each_page
def test_cited_source_paths_exist(page):
    pattern = r"(?<![\w/.-])(?:gazenet|tests|scripts|configs|docs)/[\w/.-]*[\w/]"
    paths = re.findall(pattern, page.read_text(encoding="utf-8"))
    assert [path for path in paths if not (REPOSITORY_ROOT / path).exists()] == []


def test_readme_links_to_every_page():
    readme = REPOSITORY_ROOT / "README.md"
    linked_pages = {target for target, _ in read_links(readme)}
    assert [page for page in PAGES if page != readme and page.resolve() not in linked_pages] == []


@for_each_page
def test_documented_commands_resolve(page):
    for shell_line in read_shell_lines(page):
        if shell_line[0] == "make":
            assert f"\n{shell_line[1]}:" in (REPOSITORY_ROOT / "Makefile").read_text(encoding="utf-8")
        elif cli_arguments := get_cli_arguments(shell_line):
            arguments = [PLACEHOLDER_VALUES.get(pair, pair[1]) for pair in pairwise(cli_arguments)]
            cli.parse_options(cli_arguments[0], arguments).resolve_config()


def test_performance_page_names_every_benchmark_step():
    text = (REPOSITORY_ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    assert [step for step in STEPS if not re.search(rf"[`\[ ]{step}[`\],]", text)] == []


def test_generated_pages_are_current():
    generator = runpy.run_path(str(REPOSITORY_ROOT / "scripts" / "generate_reference.py"))
    for page, expected in generator["generate_pages"]().items():
        assert page.read_text(encoding="utf-8") == expected, "run python scripts/generate_reference.py"
