"""A user's table, as an editor or a spreadsheet saves it."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from panoomni.errors import PanoOmniError

FRAME_COLUMNS = ("camera_height_m", "pitch_deg", "roll_deg")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Row:
    """The cells of one row that are not empty, by column name, and `place`, which names the file and the row."""

    place: str
    cells: Mapping[str, str]

    def error(self, problem: str) -> PanoOmniError:
        """The error for a problem in this row."""
        return PanoOmniError(f"{self.place}: {problem}")

    def number(self, column: str) -> float:
        """The cell as a number, written with a decimal point or a decimal comma."""
        if column not in self.cells:
            raise self.error(f"{column} is empty.")
        text = self.cells[column].replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(f"{column} is '{self.cells[column]}', which is not a plain number.")
        return value


def tidy(text: str) -> str:
    """`text` with one spelling of each letter, single spaces, and no invisible characters."""
    return " ".join(re.sub("[\x00-\x1f\x7f\u200b\ufeff]", " ", unicodedata.normalize("NFKC", text)).split())


@dataclass(frozen=True)
class Table:
    """One kind of table.

    Attributes:
        columns: The columns that are read. Case, spaces and punctuation in a heading do not matter.
        keys: The header is the first row that has all the columns of one of these sets.
        needs: Those columns in words, for a message.
        sensitive: A pattern for the start of headings that must not go unread.
    """

    columns: tuple[str, ...]
    keys: tuple[set[str], ...]
    needs: str
    sensitive: str

    @cached_property
    def _names(self) -> dict[str, str]:
        # Metres go without saying. An angle's unit does not.
        return {form.replace("_", ""): name for name in self.columns for form in (name, name.removesuffix("_m"))}

    def _column(self, heading: str) -> str | None:
        return self._names.get(re.sub(r"[\W_]", "", tidy(heading).lower()))

    def _is_header(self, cells: list[str]) -> bool:
        return any(keys <= set(map(self._column, cells)) for keys in self.keys)

    def _columns(self, headings: list[str], place: str) -> list[str | None]:
        columns = [self._column(heading) for heading in headings]
        for heading, column in zip(headings, columns, strict=True):
            if column and columns.count(column) > 1:
                raise PanoOmniError(f"{place}: the column {column} appears twice.")
            # Other columns are notes, but one of these that went unread would change the boxes without a word.
            if not column and re.match(rf"\W*({self.sensitive})", heading.lower()):
                names = ", ".join(name for name in self.columns if re.match(self.sensitive, name))
                raise PanoOmniError(f"{place}: the column '{heading}' has no known unit. Use one of {names}.")
        return columns

    def _csv_rows(self, path: Path) -> Iterator[Row]:
        try:
            text = path.read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise PanoOmniError(f"{path}, row {line}: the text is not UTF-8. Save the file as 'CSV UTF-8'.") from error
        for delimiter in ",;\t|":
            reader, headings = (
                csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True),
                None,
            )
            try:
                headings = next((cells for cells in reader if self._is_header(cells)), None)
                if headings is None:
                    continue
                columns = self._columns(headings, f"{path}, row {reader.line_num}")
                for cells in reader:
                    row = Row(
                        f"{path}, row {reader.line_num}",
                        {c: tidy(v) for c, v in zip(columns, cells, strict=False) if c and tidy(v)},
                    )
                    if "".join(cells[len(columns) :]).strip():
                        raise row.error(
                            "it has more cells than the header. Put quotes round a cell that holds a comma."
                        )
                    if row.cells and list(map(self._column, cells)) != columns:
                        yield row
                return
            except csv.Error as error:
                if headings:
                    raise PanoOmniError(f"{path}, row {reader.line_num}: {error}. Check its quotes.") from error
        raise PanoOmniError(f"{path} has no header row. It needs {self.needs}.")

    def _json_rows(self, path: Path) -> Iterator[Row]:
        try:
            # Objects stay lists of pairs, so that a repeated key is seen.
            items = json.loads(path.read_bytes(), object_pairs_hook=tuple, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise PanoOmniError(f"{path} is not valid JSON: {error}.") from error
        if not isinstance(items, list):
            raise PanoOmniError(f"{path} must hold a list with one object for each row.")
        for index, item in enumerate(items, 1):
            place = f"{path}, row {index}"
            if not isinstance(item, tuple):
                raise PanoOmniError(f"{place}: it must be an object with {self.needs}.")
            cells = zip(self._columns([key for key, _ in item], place), (value for _, value in item), strict=True)
            yield Row(
                place,
                {
                    column: text
                    for column, value in cells
                    if column and value is not None and (text := tidy(str(value)))
                },
            )

    def read(self, path: Path) -> list[Row]:
        """The rows of a CSV or JSON file."""
        if not path.is_file():
            raise PanoOmniError(f"{path} does not exist. Check the path.")
        if path.stat().st_size > MAX_BYTES:
            raise PanoOmniError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Divide it.")
        if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".json"):
            raise PanoOmniError(f"{path} is neither CSV nor JSON. Save it as 'CSV UTF-8'.")
        return list(self._json_rows(path) if path.suffix.lower() == ".json" else self._csv_rows(path))
