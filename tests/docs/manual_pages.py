"""The manual's Markdown pages, and their code blocks and commands."""

import re
import shlex

from helpers.paths import REPOSITORY_ROOT

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")])
EXECUTED_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/guides/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def get_page_id(page):
    return page.relative_to(REPOSITORY_ROOT).as_posix()


def read_code_blocks(page, language):
    return [code for name, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")) if name == language]


def read_shell_lines(page):
    """Return the arguments of each line of the page's `sh` blocks."""
    text = "".join(read_code_blocks(page, "sh")).replace("\\\n", " ")
    return [arguments for line in text.splitlines() if (arguments := shlex.split(line, comments=True))]


def get_cli_arguments(shell_line):
    """Return the arguments of `gazenet` that are equivalent to `shell_line`, or None for another program."""
    if shell_line[0] == "gazenet":
        return shell_line[1:]
    for index, argument in enumerate(shell_line):
        if argument in ("train.py", "evaluate.py"):
            return [argument.removesuffix(".py"), *shell_line[index + 1 :]]
    return None
