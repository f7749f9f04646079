"""Time spans, and the label files that hold them: Audacity's, or a spreadsheet's."""

import csv
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

Span = tuple[float, float]

HEADINGS = {
    "start": r"start|begin|onset|from|in|tmin|anfang|beginn|von|d.but|inicio",
    "end": r"end|stop|finish|offset|to|out|tmax|ende|bis|fin",
    "duration": r"duration|dur|length|dauer|dur.e|duraci.n",
}
OTHER_UNITS = r"ms|msecs?|millis\w*|mins?|minutes|samples?|frames?"
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)(?: ?s)?", re.IGNORECASE)
UNCLOSED_QUOTE = re.compile(r'[\t;,]"([^"]|"")*$')


class _Columns(NamedTuple):
    start: int = 0
    end: int = 1
    end_is_duration: bool = False
    width: int = 3


def read_spans(path: str | os.PathLike[str]) -> list[Span]:
    """Return a label file's (start, end) spans in seconds, sorted and merged.

    Each line is a start, an end and an optional name, apart by tabs, semicolons, commas or spaces. Titles may come
    first, and a header that names the columns. Point labels span nothing.
    """
    # Only the numbers are used, so a name in another encoding does no harm.
    lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    spans: list[Span] = []
    named, titled, quoted = None, False, False
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t;,"') or line.lstrip('"').startswith("\\"):  # a backslash starts a frequency range
            continue
        try:
            if span := _span(line, named, titled):
                spans.append(span)
                quoted = bool(UNCLOSED_QUOTE.search(line))
            elif quoted:  # a name of several lines goes on
                quoted = line.count('"') % 2 == 0
            elif header := _header(line):
                named = header
            elif spans or not _is_title(line):
                raise ValueError(f"expected UTF-8 text with a start and an end in seconds, not {line[:40]!r}")
            else:
                titled = True
                if named:  # a row of units under the header
                    _check_seconds(line)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not (spans := merged(spans)):
        raise ValueError(f"{path} has no label with a start and a later end")
    return spans


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sort spans, join those that touch or overlap, and drop the empty ones."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        elif end > start:
            result.append((start, end))
    return result


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each delimiter that the line may use, with the cells that it gives. A name may hold any of the others."""
    tabbed = re.match(r"[^\t;,]*([;,][^\t;,]*)?\t", line)  # before a second comma or semicolon
    for delimiter in "\t" if tabbed else "\t;, ":
        text = line.strip() if delimiter == " " else line
        yield delimiter, [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def _span(line: str, named: _Columns | None, titled: bool) -> Span | None:
    columns = named or _Columns()
    for delimiter, cells in _splits(line):
        while not named and cells and not cells[0]:  # a table that does not start in the first column
            cells.pop(0)
        times = dict(enumerate(map(_seconds, cells)))
        if (start := times.get(columns.start)) is None or (end := times.get(columns.end)) is None:
            continue
        if delimiter == "," and len(cells) > columns.width and cells[-1] and re.match(r"\d+,\d+,\d+,", line):
            raise ValueError(f"the commas of {line[:40]!r} may be decimal ones: use decimal points, or semicolons")
        if titled and not named and times.get(2) is not None:
            raise ValueError("cannot tell which two numbers are the times: head their columns 'start' and 'end'")
        end += start * columns.end_is_duration
        if not -math.inf < start <= end < math.inf:
            raise ValueError(f"a label cannot run from {start} s to {end} s")
        return start, end
    return None


def _seconds(cell: str) -> float | None:
    """From seconds, or from minutes:seconds with or without hours."""
    if not (match := TIME.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))):
        return None
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def _header(line: str) -> _Columns | None:
    for delimiter, cells in _splits(line):
        words = [re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", cell).strip().lower() for cell in cells]
        found = {
            role: index
            for index, cell in reversed(list(enumerate(words)))
            for role, names in HEADINGS.items()
            if re.fullmatch(rf"(\w+ )?({names})(time|zeit)?( \w+){{0,3}}", cell)
        }
        start, end = found.get("start"), found.get("end", found.get("duration"))
        # Apart by spaces, only the usual order tells a header from a title such as "Speech from 3 to 5".
        if start is None or end is None or start == end or (delimiter == " " and (start, end) != (0, 1)):
            continue
        _check_seconds(f"{words[start]} {words[end]}")
        return _Columns(start, end, "end" not in found, len(cells))
    return None


def _check_seconds(heading: str) -> None:
    if unit := re.search(rf"\b({OTHER_UNITS})\b", heading):
        raise ValueError(f"the times must be in seconds, not in {unit[0]}")


def _is_title(line: str) -> bool:
    """A line with a number where a time belongs is a mistyped label, and must not be passed over."""
    if "\0" in line or re.match(r"\W*\d\S*\s+\d", line):
        return False
    tables = (list(filter(None, cells)) for delimiter, cells in _splits(line) if delimiter != " ")
    return not any(len(cells) > 1 and any(_seconds(cell) is not None for cell in cells[:2]) for cells in tables)
