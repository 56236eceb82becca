"""A user's table or list, as an editor or a spreadsheet saves it."""

import csv
import difflib
import io
import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from panoomni.errors import PanoOmniError

FRAME_COLUMNS = ("camera_height_m", "pitch_deg", "roll_deg")
FRAME_ALIASES = {
    "pitch_deg": r"(cam(era)?)?pitch(angle)?deg",
    "roll_deg": r"(cam(era)?)?roll(angle)?deg",
    "camera_height_m": r"cam(era)?heightm?",
}
FRAME_HINTS = {
    "pitch_deg": r"pitch|tilt",
    "roll_deg": r"(\b|cam|camera)roll(\b|deg|rad|angle)",
    "camera_height_m": r"\b(cam|camera|sensor|tripod|mount\w*|rig|lens|pole) ?(h\b|ht\b|height|elev|alt)"
    r"|height.*\b(cam|ground|floor)",
}
_UNITS = {"deg": "degs|degrees?", "rad": "rads|radians?", "m": "met(re|er)s?"}
_FENCE = re.compile(r"(?<![^\r\n])[ \t]*(```|~~~)[`~]*[ \w-]*(?![^\r\n])")
_DITTO = re.compile(r"-*[\"'^\u2018-\u201f\u2032\u3003 ]+-*|,,|ditto|same as above", re.IGNORECASE)
_DEFUSED = re.compile(r"^'(?= ?[=+\-@].)")  # the apostrophe that keeps a spreadsheet from running a name
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_STRAY_QUOTE = (
    'a quote (") is not closed, or is a ditto mark, and would swallow the cells or rows after it. Delete it, or write '
    "the value out."
)
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
_DELIMITERS, _HEADER_LINES = ",;\t|", 200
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

    def index(self, column: str) -> int:
        """The cell as a whole number from 0, which a spreadsheet may have given decimals."""
        if (value := self.number(column)) < 0 or value % 1 or re.fullmatch(r"[1-9]\d{0,2}[.,]000", self.cells[column]):
            raise self.error(f"{column} is '{self.cells[column]}'. Give a whole number from 0, with digits alone.")
        return int(value)

    def is_set(self, column: str) -> bool:
        """The cell as yes or no. An empty one is no."""
        text = re.sub(r"(?<=^[01])[.,]0+$", "", self.cells.get(column, "no").lower())
        if text not in (*_YES, *_NO):
            raise self.error(f"{column} is '{self.cells[column]}'. Give 1 for yes, and 0 or nothing for no.")
        return text in _YES


def tidy(text: str) -> str:
    """`text` with one spelling of each letter, single spaces, and no invisible characters."""
    if text.isascii() and text.isprintable():  # nearly every cell, at a fifth of the cost
        return " ".join(text.split())
    return " ".join(re.sub("[\x00-\x1f\x7f\u200b\ufeff]", " ", unicodedata.normalize("NFKC", text)).split())


def note(text: str) -> None:
    """Tell the user of something in a table that was passed over."""
    print(f"note: {text}", file=sys.stderr)


def read_text(path: Path) -> str:
    """The file's text, with empty lines in place of any Markdown fence that it was pasted with."""
    if not path.is_file():
        raise PanoOmniError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise PanoOmniError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Divide it.")
    content = path.read_bytes()
    try:
        # JSON may also be UTF-16 or UTF-32.
        encoding = json.detect_encoding(content) if path.suffix.lower() == ".json" else "utf-8-sig"
        text = content.decode(encoding)
        return _FENCE.sub(" ", text) if "```" in text or "~~~" in text else text
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PanoOmniError(f"{path}, row {line}: the text is not UTF-8. Save the file as UTF-8.") from error


def read_names(path: Path) -> list[str]:
    """The names in a list such as a split's, each once. Spaces, commas or lines part them, and `#` starts a comment."""
    lines = (re.sub(r"(^| )#.*", "", tidy(line)) for line in read_text(path).splitlines())
    return list(dict.fromkeys(name for line in lines for name in re.findall(r"""[^\s,;"']+""", line)))


def heading_words(heading: str) -> str:
    """A heading in lower-case words, with one spelling of each unit: `PitchIn°` gives `pitch deg`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", tidy(heading).replace("\N{DEGREE SIGN}", " deg ")).lower()
    for unit, spellings in _UNITS.items():
        spaced = re.sub(rf"\b(in +)?({unit}|{spellings})\b", unit, spaced)
    return " ".join(spaced.split())


def _stem(column: str) -> str:
    return re.sub(r"_(m|deg|rad)$", "", column)


def _row(place: str, columns: Sequence[str | None], cells: Sequence[str]) -> Row:
    pairs = zip(columns, cells, strict=False)
    row = Row(place, {column: _DEFUSED.sub("", text) for column, cell in pairs if column and (text := tidy(cell))})
    for column, text in row.cells.items():
        if _DITTO.fullmatch(text):
            raise row.error(f"{column} is a ditto mark ({text}). Write the value out.")
    return row


def _swallows_cells(cells: Sequence[str], lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether a stray quote has made one cell of several, in a record that was read from `lines`.

    Two ditto marks make valid CSV, so only what lies between them can tell them from a note of several lines.
    """
    if len(lines) == 1:
        return len(cells) < width and any(cell[:1] == cell.rstrip(" ")[-1:] == delimiter for cell in cells)
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    for cell in (cell for cell in cells if re.search("[\r\n]", cell)):
        parts = [part for line in cell.splitlines() if delimiter in line for part in line.split(delimiter)]
        if cell.count(delimiter) >= width - 1 or any(_NUMBER.fullmatch(part.strip()) for part in parts):
            return True
    return False


@dataclass(frozen=True)
class Table:
    """One kind of table.

    Attributes:
        columns: The columns that are read. Case, spaces and punctuation in a heading do not matter.
        keys: The header is the first row that has all the columns of one of these sets.
        needs: Those columns in words, for a message.
        aliases: By column, a pattern for other headings that can only mean it, in lower case and run together.
        hints: By column, a pattern that is found in the words of headings that may mean it. These are asked about.
        passed_over: Columns that are expected, and neither read nor reported.
    """

    columns: tuple[str, ...]
    keys: tuple[set[str], ...]
    needs: str
    aliases: Mapping[str, str] = field(default_factory=dict)
    hints: Mapping[str, str] = field(default_factory=dict)
    passed_over: tuple[str, ...] = ()

    def _column(self, heading: str) -> str | None:
        joined = heading_words(heading).replace(" ", "")
        for name in self.columns:
            # Metres go without saying. An angle's unit does not.
            forms = (form.replace("_", "") for form in (name, name.removesuffix("_m")))
            if joined in forms or (name in self.aliases and re.fullmatch(self.aliases[name], joined)):
                return name
        return None

    def _is_header(self, cells: Sequence[str]) -> bool:
        columns = set(map(self._column, cells))
        return any(keys <= columns for keys in self.keys)

    def _may_mean(self, heading: str, name: str) -> bool:
        words = heading_words(heading)
        return bool(
            (name in self.hints and re.search(self.hints[name], words))
            or (name != _stem(name) and f"{words} ".startswith(f"{heading_words(_stem(name))} "))  # in another unit
            or difflib.get_close_matches(words, [heading_words(name)], cutoff=0.87)  # misspelt
        )

    def _columns(self, headings: Sequence[str], place: str, unused: dict[str, None]) -> list[str | None]:
        """The column under each heading. Those that are not known are added to `unused`."""
        columns = [self._column(heading) for heading in headings]
        present = {_stem(column) for column in columns if column}
        for heading, column in zip(map(tidy, headings), columns, strict=True):
            if column and columns.count(column) > 1:
                raise PanoOmniError(f"{place}: the column {column} appears twice.")
            if column or not heading or heading_words(heading) in map(heading_words, self.passed_over):
                continue
            unused[heading] = None
            # One of these that went unread would change the boxes without a word.
            in_radians = "rad" in heading_words(heading).split()
            lacking = [name for name in self.columns if _stem(name) not in present or in_radians]
            meant = [name for name in lacking if self._may_mean(heading, name)]
            if meant and not heading.lower().startswith("note"):
                raise PanoOmniError(
                    f"{place}: the column '{heading}' has no known unit or meaning. If it holds {' or '.join(meant)}, "
                    "name it so. If not, start its heading with 'note'."
                )
        return columns

    def _csv_rows(self, path: Path, unused: dict[str, None]) -> Iterator[Row]:
        lines = io.StringIO(read_text(path), newline="").readlines()
        column_of = lru_cache(1024)(self._column)  # every row is checked for being a header
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            headings, columns, start = list[str](), list[str | None](), 0
            try:
                for cells in reader:
                    place, own, start = f"{path}, row {start + 1}", lines[start : reader.line_num], reader.line_num
                    if not headings and not self._is_header(cells):
                        continue
                    if _swallows_cells(cells, own, delimiter, len(headings or cells)):
                        raise PanoOmniError(f"{place}: {_STRAY_QUOTE}")
                    if not headings:
                        headings, columns = cells, self._columns(cells, place, unused)
                    elif "".join(cells[len(columns) :]).strip():
                        raise PanoOmniError(
                            f"{place}: it has more cells than the header. Put quotes round a cell that holds a comma."
                        )
                    elif _TOTAL.fullmatch(tidy("".join(cells[:1]))) and columns[0] not in (None, "class"):
                        raise PanoOmniError(f"{place}: it is a row of totals. Delete it.")
                    # Markdown's rule under the header, and a header that is repeated where two tables were joined.
                    elif "".join(cells).strip(" :-") and not all(
                        column_of(cell) == column for cell, column in zip(cells, columns, strict=False) if column
                    ):
                        yield _row(place, columns, cells)
            except csv.Error as error:
                if headings:
                    raise PanoOmniError(f"{path}, row {start + 1}: {_STRAY_QUOTE}") from error
            if headings:
                return
        raise PanoOmniError(f"{path} has no header row, or a quote above it is not closed. It needs {self.needs}.")

    def _json_rows(self, path: Path, unused: dict[str, None]) -> Iterator[Row]:
        try:
            # Objects stay lists of pairs, so that a repeated key is seen.
            items = json.loads(read_text(path), object_pairs_hook=tuple, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise PanoOmniError(f"{path} is not valid JSON: {error}.") from error
        if not isinstance(items, list):
            raise PanoOmniError(f"{path} must hold a list with one object for each row.")
        known = dict[tuple[str, ...], list[str | None]]()
        for index, item in enumerate(items, 1):
            place = f"{path}, row {index}"
            if not isinstance(item, tuple):
                raise PanoOmniError(f"{place}: it must be an object with {self.needs}.")
            if (headings := tuple(key for key, _ in item)) not in known:
                known[headings] = self._columns(headings, place, unused)
            yield _row(place, known[headings], ["" if value is None else str(value) for _, value in item])

    def headings(self, path: Path) -> list[str]:
        """The headings of a CSV file in lower-case words, or none if it has no header of this kind of table."""
        lines = io.StringIO(read_text(path), newline="").readlines()[:_HEADER_LINES]
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):  # `read` reports it
                for cells in filter(self._is_header, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
                    return list(map(heading_words, cells))
        return []

    def read(self, path: Path) -> list[Row]:
        """The rows of a CSV or JSON file. The columns that are not read are listed on the standard error."""
        if path.is_file() and path.suffix.lower() not in (".csv", ".tsv", ".txt", ".json"):
            raise PanoOmniError(f"{path} is neither CSV nor JSON. Save it as 'CSV UTF-8'.")
        unused, is_json = dict[str, None](), path.suffix.lower() == ".json"
        rows = [row for row in (self._json_rows if is_json else self._csv_rows)(path, unused) if row.cells or is_json]
        if unused:
            note(f"{path}: these columns are not used: {', '.join(unused)}.")
        return rows
