"""Reading and writing CSV tables.

The reader accepts what spreadsheets save: commas, semicolons or tabs as separators, any letter case in the
header, title lines above it, and empty rows.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np
import polars as pl

from gazenet.data.names import canonicalize_cell, map_spellings
from gazenet.errors import InputError
from gazenet.files import write_atomically

MAX_TABLE_BYTES = 512 * 2**20
MAX_COLUMNS = 16_384  # as in Excel
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_ENCODING_ERROR = "not UTF-8, UTF-16 or Windows-1252 text; save it as 'CSV UTF-8'"
_SEPARATORS = ",;\t"
_HEADER_SEARCH_ROWS = 200
_MAX_MAGNITUDE = 1e20  # nanoseconds since 1970 stay below it
_EXTRA_COLUMN_COUNT = 8  # read past the header's end, to detect cells that have no column
_MISSING_VALUES = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-", "."]
_ColumnSelector = Callable[[list[str]], list[str]]  # maps a header to column names
_THOUSANDS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Table:
    """Text cells by column name, with each row's line number for messages."""

    path: Path
    columns: dict[str, pl.Series]  # unprocessed; `get_cells` strips a column on access
    line_numbers: np.ndarray
    separator: str

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, row_mask: pl.Series) -> "Table":
        if row_mask.all():
            return self
        columns = {name: cells.filter(row_mask) for name, cells in self.columns.items()}
        return Table(self.path, columns, self.line_numbers[row_mask.to_numpy()], self.separator)

    def format_location(self, row: int) -> str:
        """Return the path and line number of `row`, for an error message."""
        return f"{self.path}, line {self.line_numbers[row]}"

    def get_cells(self, name: str) -> pl.Series:
        """Return a column's stripped text without `write_table`'s escaping; empty if it is absent."""
        if name not in self.columns:
            return pl.repeat("", len(self), eager=True)
        cells = _strip_cells(self.columns[name])
        return cells.str.replace(r"^'([-=+@])", "$1") if cells.str.starts_with("'").any() else cells

    def get_strings(self, name: str) -> list[str]:
        """Return `get_cells(name)` as a list."""
        return self.get_cells(name).to_list()

    def parse_numbers(self, name: str) -> np.ndarray:
        """Parse a column as float64, with NaN for missing values. Decimal commas are accepted."""
        cells = self.get_cells(name)
        self._check_thousands_separators(name, cells)
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        unparsed_rows = values.is_null().arg_true()
        invalid_rows = unparsed_rows.filter(~cells[unparsed_rows].str.to_lowercase().is_in(_MISSING_VALUES))
        if len(invalid_rows):
            raise InputError(
                f"{self.format_location(invalid_rows[0])}: {name} is {cells[invalid_rows[0]]!r}, not a plain number"
            )
        return mask_out_of_range(values.to_numpy())

    def _check_thousands_separators(self, name: str, cells: pl.Series) -> None:
        """Reject values such as 1,234 unless another cell of the column shows that the comma is decimal."""
        for separator in ",." if self.separator == ";" else ",":
            matching_rows = cells.str.contains(separator, literal=True).arg_true()
            if len(matching_rows) and cells[matching_rows].str.contains(_THOUSANDS_PATTERN).all():
                row = matching_rows[0]
                raise InputError(
                    f"{self.format_location(row)}: {name} is {cells[row]!r}, where {separator!r} may separate "
                    "thousands or decimals. Save the table with commas between columns, decimal points and "
                    "no thousands separators."
                )


def unify_cell_spellings(cells: pl.Series) -> np.ndarray:
    """Replace variants of one name, such as `P1`, `p1` and `P1.`, with the first of them."""
    spellings = map_spellings(cells.unique(maintain_order=True).to_list(), canonicalize_cell)
    names = np.array(list(spellings.values()), dtype=str)
    return names[cells.cast(pl.Enum(list(spellings))).to_physical().to_numpy()]


def mask_out_of_range(numbers: np.ndarray) -> np.ndarray:
    """Replace infinities, and the huge values that some trackers write on signal loss, with NaN."""
    return np.where(np.abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan)


def read_text(path: Path, errors: str = "strict") -> str:
    """Decode a text file in any encoding that Excel saves. `errors` applies to a file in none of them."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TABLE_BYTES // 2**20} MB for a table")
    # The library's own ranking is tuned on prose: it rejects some tables, and misreads some UTF-8 as cp1252.
    matches = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    try:
        return path.read_text(encoding=encoding, errors=errors).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError(f"{path}: {_ENCODING_ERROR}") from None


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a CSV file.

    Args:
        path: The file, in UTF-8, UTF-16 or Windows-1252.
        required: Snake-case names of the columns that identify the header row.

    Returns:
        The rows below the header, with column names in snake case.

    Raises:
        InputError: If no row has the `required` columns, or the file is malformed or too large.
    """
    return parse_table(
        path, read_text(path), lambda header: [name for name in required if name not in header]
    )


def normalize_column_name(cell: str) -> str:
    """Convert a header cell to snake case."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def parse_table(
    path: Path, text: str, list_missing_columns: _ColumnSelector, list_used_columns: _ColumnSelector = list
) -> Table:
    """Parse the rows below the first one with no missing columns, keeping those in `list_used_columns`."""
    expected = missing = list_missing_columns([])
    head = text[: 2**20]
    try:
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
            for cells in islice(reader, _HEADER_SEARCH_ROWS):
                header = [normalize_column_name(cell) for cell in cells]
                missing = min(missing, list_missing_columns(header), key=len)
                if not missing:
                    start = sum(map(len, islice(io.StringIO(head), reader.line_num)))
                    return _read_body(
                        path, header, set(list_used_columns(header)), text[start:], reader.line_num, separator
                    )
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV table ({error})") from None
    if "\0" in head:
        raise InputError(f"{path}: {_ENCODING_ERROR}")
    raise InputError(
        f"{path}: no header row with the columns {', '.join(expected)} (missing: {', '.join(missing)})"
    )


def _read_body(
    path: Path, header: list[str], used_columns: set[str], body: str, header_line_number: int, separator: str
) -> Table:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path}: has {len(header)} columns, above the limit of {MAX_COLUMNS}")
    if repeated_names := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}: the column {repeated_names[0]!r} appears twice")
    indices = [index for index, name in enumerate(header) if name in used_columns]
    cells, line_numbers = _split_rows(
        body, separator, [*indices, *range(len(header), len(header) + _EXTRA_COLUMN_COUNT)]
    )
    columns = {
        header[index] or f"column_{index + 1}": cells[str(index)]
        for index in indices
        if header[index] or (_strip_cells(cells[str(index)]) != "").any()
    }
    table = Table(path, columns, line_numbers + header_line_number, separator)
    if len(overlong_rows := (~_find_blank_rows(cells[:, len(indices) :])).arg_true()):
        raise InputError(
            f"{table.format_location(overlong_rows[0])}: more cells than the header's {len(header)}"
        )
    return table[~_find_blank_rows(cells)]


def _find_blank_rows(cells: pl.DataFrame) -> pl.Series:
    """Return a mask of the empty rows. A row is examined only up to its first non-empty cell."""
    rows = pl.int_range(len(cells), eager=True)
    for column in cells:
        if column.null_count() < len(column):
            rows = rows.filter(_strip_cells(column[rows]) == "")
    return pl.repeat(False, len(cells), eager=True).scatter(rows, True)


def _strip_cells(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("")


def _split_rows(body: str, separator: str, columns: list[int]) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the text of the ascending `columns`, and the line number on which each row ends."""
    column_count = columns[-1] + 1
    schema = {str(column): pl.String for column in range(column_count)}
    # Polars is ten times as fast as the csv module, but rejects unbalanced quotes.
    cell_pattern = rf'(?:[^"\n{separator}]*|"(?:[^"\n]|"")*")'
    if (
        '"' not in body
        or pl.Series([body]).str.contains(rf"^{cell_pattern}(?:[\n{separator}]{cell_pattern})*$").item()
    ):
        cells = pl.read_csv(
            (separator * (column_count - 1) + "\n" + body).encode(),
            has_header=False,
            separator=separator,
            schema=schema,
            columns=columns,
            truncate_ragged_lines=True,
        )
        return cells, np.arange(len(cells))
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    line_numbers, rows = zip(
        (0, (None,) * column_count), *((reader.line_num, tuple(row)) for row in reader), strict=True
    )
    cells = pl.DataFrame(dict(zip(schema, zip_longest(*rows), strict=False)), schema)
    return cells[:, columns], np.array(line_numbers)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file atomically.

    Text that a spreadsheet would evaluate as a formula is escaped with a leading apostrophe.

    Args:
        path: Destination.
        header: Column names.
        rows: Cell values of each row.
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
