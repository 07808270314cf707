"""Integer arithmetic that the standard library lacks."""


def ceil_div(numerator: int, denominator: int) -> int:
    """Return `numerator / denominator` rounded up, for a positive `denominator`."""
    return (numerator + denominator - 1) // denominator
