"""Tells what a file is from its first bytes, because users rename files."""

import json
import re
from enum import StrEnum

HEAD_BYTES = 16384


class Content(StrEnum):
    TEXT = "text"
    PICKLE = "pickle"
    GZIP = "gzip"
    ZSTD = "zstd"
    XZ = "xz"
    BZIP2 = "bzip2"
    TAR = "tar"
    ZIP = "zip"
    BINARY = "binary"
    EMPTY = "empty"
    REPORT = "report"
    """One of our own, which quotes the logs beside it."""


_SIGNATURES = (
    (rb'<!doctype html>.{0,100}<meta name="generator" content="Forensics">', Content.REPORT),
    (rb'\{\s*"schema_version": \d+,\s*"verdict"', Content.REPORT),
    (rb"# [^\n]*\n\n(- \*\*[^\n]*\n)+?- \*\*Fingerprint:", Content.REPORT),
    (rb"h1\. [^\n]*\n\n(\* \*[^\n]*\n)+?\* \*Fingerprint:", Content.REPORT),
    (rb'#!/usr/bin/env python3\n"""Replays a hung torch.distributed job', Content.REPORT),
    (rb"\x1f\x8b\x08", Content.GZIP),
    (rb"\x28\xb5\x2f\xfd", Content.ZSTD),
    (rb"\xfd7zXZ\x00", Content.XZ),
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", Content.BZIP2),
    # torch.save and numpy.savez write zip files too, and their first member gives them away.
    (rb"PK\x03\x04.{26}[^\x00]{0,255}?(/data\.pkl|/\.format_version|\.npy)", Content.BINARY),
    (rb"PK\x03\x04", Content.ZIP),
    (rb".{257}ustar(\x00|  \x00)", Content.TAR),
    (rb"\x80[\x02-\x05].*?(pg_config|pg_status|profiling_name|entries)", Content.PICKLE),
    (rb"\x80[\x02-\x05].{0,128}\Z", Content.PICKLE),  # Cut off before its first key, or an empty list.
    (rb"\x80[\x02-\x05]|\x7fELF|%PDF-|\x89PNG|.{3}\x00{5}\{\"", Content.BINARY),  # The last is safetensors.
)
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|.{0,64}?(?:[\t-~]\x00){16}", re.DOTALL)
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def sniff(head: bytes) -> Content:
    if not head:
        return Content.EMPTY
    for signature, content in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return content
    if text_encoding(head) != "utf-8":
        return Content.TEXT
    # NULs are not counted: a log on a network file system gets long runs of them when a node dies.
    sample = head.replace(b"\0", b"")
    controls = len(sample) - len(sample.translate(None, _CONTROL_BYTES))
    invalid = sample.decode("utf-8", "replace").count("\ufffd")
    return Content.BINARY if controls > 0.03 * len(sample) + 2 or invalid > 0.3 * len(sample) else Content.TEXT


def text_encoding(head: bytes) -> str:
    """The library goes by four bytes, which a log with a hole in it or a file of numbers can share with UTF-16."""
    return json.detect_encoding(head) if _UTF_16.match(head) else "utf-8"
