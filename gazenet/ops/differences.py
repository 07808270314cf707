"""Finite differences of images."""

from torch import Tensor


def compute_central_differences(padded: Tensor, row_dim: int = -2) -> tuple[Tensor, Tensor]:
    """Compute I(x + 1) − I(x − 1) and I(y + 1) − I(y − 1), which are twice the derivatives.

    Args:
        padded: Images with a border of one pixel.
        row_dim: The dimension of y. The next dimension is x.

    Returns:
        The differences along x and along y, at the pixels inside the border.
    """
    column_dim = row_dim + 1
    inner_rows = padded.narrow(row_dim, 1, padded.shape[row_dim] - 2)
    inner_columns = padded.narrow(column_dim, 1, padded.shape[column_dim] - 2)
    return subtract_neighbors(inner_rows, column_dim), subtract_neighbors(inner_columns, row_dim)


def subtract_neighbors(padded: Tensor, dim: int) -> Tensor:
    """Return I(i + 1) − I(i − 1) along `dim`, which becomes shorter by two."""
    length = padded.shape[dim] - 2
    return padded.narrow(dim, 2, length) - padded.narrow(dim, 0, length)
