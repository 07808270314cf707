"""Errors in user input, which the command line reports without a traceback."""

from collections.abc import Sequence

_MAX_LISTED_PROBLEMS = 20


class InputError(ValueError):
    """A user-supplied file or option is invalid. The message names it and gives the cause."""


def raise_problems(problems: Sequence[str], advice: str = "") -> None:
    """Report several problems in one error, so that the user can fix them together.

    Args:
        problems: One message per problem. The first 20 are listed, and the others are counted.
        advice: Last line of the error message.

    Raises:
        InputError: If `problems` is not empty.
    """
    if not problems:
        return
    lines = list(problems[:_MAX_LISTED_PROBLEMS])
    if len(problems) > 1:
        lines.insert(0, f"{len(problems)} problems:")
    if len(problems) > _MAX_LISTED_PROBLEMS:
        lines.append(f"... and {len(problems) - _MAX_LISTED_PROBLEMS} more")
    raise InputError("\n  ".join(filter(None, [*lines, advice])))
