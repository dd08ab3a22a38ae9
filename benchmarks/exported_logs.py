"""Puts the logs of a bundle into the wrappers that collectors store them in."""

import csv
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

Records = Iterable[tuple[str, str]]
"""Times, and lines with their line breaks."""


def docker(records: Records, out: TextIO) -> None:
    out.writelines(json.dumps({"log": line, "stream": "stderr", "time": time}) + "\n" for time, line in records)


def cri(records: Records, out: TextIO) -> None:
    out.writelines(f"{time} stderr F {line}" for time, line in records)


def table(records: Records, out: TextIO) -> None:
    csv.writer(out).writerows([("timestamp", "message"), *((time, line.rstrip("\n")) for time, line in records)])


def _timed(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Over the hour before the timeouts."""
    for number, line in enumerate(lines):
        minutes, seconds = divmod(20 * 60 + 7 + 3600 * number / len(lines), 60)
        yield f"2025-06-15T{14 + minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:012.9f}Z", line


def write_bundle(out: Path, plain: Path, wrap: Callable[[Records, TextIO], None]) -> None:
    (out / "input").mkdir(parents=True)
    for log in (plain / "input").iterdir():
        with (out / "input" / log.name).open("w", newline="") as file:
            wrap(_timed(log.read_text().splitlines(keepends=True)), file)
    shutil.copy(plain / "expected.json", out)
