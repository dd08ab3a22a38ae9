"""Takes log lines out of the wrappers that collectors store them in: JSON lines, CRI and CSV."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

Lines = Iterator[tuple[int, str]]
Export = Callable[[Iterable[tuple[int, str]]], Lines]

_TEXT_KEYS = ("log", "message", "textpayload", "line", "content", "msg")
_TIME_KEYS = ("time", "timestamp", "date", "ts")
_HOST_KEYS = ("pod_name", "pod", "hostname", "host")
_CRI = re.compile(r"(\d{4}-\d\d-\d\dT\S+) (std(?:out|err)) ([FP])(?: |$)(.*)", re.DOTALL)
_JSON = json.JSONDecoder(strict=False)
_LINES_SAMPLED = 5
_BYTES_SAMPLED = 1 << 20


def recognise_export(start: bytes) -> Export | None:
    """The wrapper that a file's first lines are in, if any."""
    first_lines = start[:_BYTES_SAMPLED].decode(errors="replace").split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]
    texts = [text.removeprefix("\ufeff").removesuffix("\r") for text in first_lines]
    if any(_CRI.match(text) for text in texts):
        return _cri
    records = [record for record in map(_json_object, texts) if _field(record, _TEXT_KEYS) is not None]
    if records:
        is_docker = any(record.keys() >= {"log", "stream"} and str(record["log"]).endswith("\n") for record in records)
        return partial(_json_lines, keeps_breaks=is_docker)
    for delimiter in ",;\t":
        header = [name.strip('" \r') for name in texts[0][:2000].split(delimiter)] if texts else []
        is_names = len(header) > 1 and all(re.fullmatch(r"[@\w./ -]{0,60}", name) for name in header)
        if is_names and _field(dict(zip(header, header, strict=True)), _TEXT_KEYS):
            return partial(_csv, header=header, delimiter=delimiter, is_spaced=f"{delimiter} " in texts[0])
    return None


def unwrapped(export: Export, lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    """The numbered lines inside the wrapper."""
    return [
        (number, part.encode(errors="replace").decode()) for number, text in export(lines) for part in text.split("\n")
    ]


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = _JSON.decode(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _field(record: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    for name in _spellings(tuple(record), keys):
        if isinstance(record[name], (str, int)):
            return str(record[name])
    return None


@lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    return [name for key in keys for name in reversed(names) if name.lower().lstrip("@_") == key]


def _prefixed(record: Mapping[str, Any], text: str) -> str:
    """Put the record's time and host before each of its lines, as `kubectl logs` would."""
    prefix = _prefix((_field(record, _TIME_KEYS) or "")[:19], _field(record, _HOST_KEYS) or "")
    return prefix + text.rstrip("\r\n").replace("\n", f"\n{prefix}")


@lru_cache(maxsize=256)
def _prefix(time: str, host: str) -> str:
    if re.fullmatch(r"1\d{12}", time):  # CloudWatch counts milliseconds.
        time = datetime.fromtimestamp(int(time) // 1000, UTC).isoformat()
    stamp = re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", time)
    return (f"{stamp[0]} " if stamp else "") + (f"[pod/{host}/-] " if re.fullmatch(r"[a-z\d.-]+", host) else "")


def _joined(parts: Iterable[tuple[int, object, str, bool]]) -> Iterator[tuple[int, int, str]]:
    """Join each stream's partial records, and yield their first and last line numbers with the text.

    A part is a line number, a stream, text, and whether more follows.
    """
    waiting: dict[object, tuple[int, list[str]]] = {}
    for number, stream, text, is_partial in parts:
        first, texts = waiting.setdefault(stream, (number, []))
        texts.append(text)
        if not is_partial:
            del waiting[stream]
            yield first, number, "".join(texts)
    yield from ((first, first, "".join(texts)) for first, texts in waiting.values())


def _cri(lines: Iterable[tuple[int, str]]) -> Lines:
    stamps: dict[int, str] = {}

    def parts() -> Iterator[tuple[int, object, str, bool]]:
        for number, text in lines:
            match = _CRI.match(text)
            stamps[number] = f"{match[1]} " if match else ""
            yield (number, match[2], match[4], match[3] == "P") if match else (number, None, text, False)

    return ((number, stamps[last] + text) for number, last, text in _joined(parts()))


def _json_lines(lines: Iterable[tuple[int, str]], keeps_breaks: bool) -> Lines:
    records: dict[int, dict[str, Any]] = {}

    def parts() -> Iterator[tuple[int, object, str, bool]]:
        for number, text in lines:
            record = records[number] = _json_object(text.removeprefix("\ufeff"))
            inner = _field(record, _TEXT_KEYS)
            # Docker ends a whole line with its line break, and leaves that off a part of one.
            is_partial = keeps_breaks and not (inner or "\n").endswith("\n")
            yield number, _field(record, ("stream",)), text if inner is None else inner, is_partial

    return ((number, _prefixed(records.pop(last), text)) for number, last, text in _joined(parts()))


def _csv(lines: Iterable[tuple[int, str]], header: list[str], delimiter: str, is_spaced: bool) -> Lines:
    rows = list(lines)
    reader = csv.reader(
        (text.replace("\r", "^M") + "\n" for _, text in rows), delimiter=delimiter, skipinitialspace=is_spaced
    )
    while (start := reader.line_num) < len(rows):
        try:
            record = dict(zip(header, next(reader), strict=False))
        except (csv.Error, StopIteration):  # A field beyond the module's limit, or a stray quote.
            yield from rows[start : reader.line_num]
        else:
            yield rows[start][0], _prefixed(record, _field(record, _TEXT_KEYS) or "")
