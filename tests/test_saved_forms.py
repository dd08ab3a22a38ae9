"""A log gives the same verdict in every form in which people save it."""

import bz2
import csv
import gzip
import html
import io
import json
import lzma
import random
import re
import tarfile
import textwrap
import zipfile
from functools import cache

import pyarrow as pa
import pytest

import forensics
from tests.lines import SAMPLES

STAMP = "2025-03-07T09:15:42.123456789Z"


def each_line(change):
    return lambda text, rng: "".join(f"{change(line, rng)}\n" for line in text.splitlines())


def hard_wrap(text, rng):
    width = rng.randrange(60, 200)
    return "".join(
        f"{line[i : i + width].rstrip()}\n" for line in text.splitlines() for i in range(0, len(line) or 1, width)
    )


def word_wrap(text, rng):
    width = rng.randrange(70, 200)
    return "".join(
        f"{part}\n" for line in text.splitlines() for part in textwrap.wrap(line, width, break_on_hyphens=False) or [""]
    )


def glue(text, rng):
    return re.sub(r"\n(?=\[rank\d|\[default\d|[WE]\d{4} )", lambda _: rng.choice(["\n", "", " "]), text)


def interleave(text, rng):
    """Shuffle the ranks' lines among each other, keeping each rank's own order."""
    lines = text.splitlines(keepends=True)
    owners = [match[0] if (match := re.match(r"(\[default\d+\]:)?\[rank\d+\]:", line)) else None for line in lines]
    queues = {owner: iter([line for line, o in zip(lines, owners, strict=True) if o == owner]) for owner in set(owners)}
    order = iter(rng.sample([owner for owner in owners if owner], sum(map(bool, owners))))
    return "".join(next(queues[next(order)]) if owner else line for line, owner in zip(lines, owners, strict=True))


def halves(line, rng):
    cut = rng.randrange(len(line) + 1)
    return [line[:cut], line[cut:]] if rng.random() < 0.3 and cut else [line]


def docker(text, rng):
    parts = [
        part for line in text.splitlines() for *firsts, last in [halves(line, rng)] for part in [*firsts, last + "\n"]
    ]
    return "".join(json.dumps({"log": part, "stream": "stderr", "time": STAMP}) + "\n" for part in parts)


def cri(text, rng):
    rows = []
    for line in text.splitlines():
        *firsts, last = halves(line, rng)
        rows += [*((first, "P") for first in firsts), (last, "F")]
    return "".join(f"{STAMP} stderr {tag} {part}\n" for part, tag in rows)


def as_csv(text, rng):
    out = io.StringIO()
    csv.writer(out, delimiter=rng.choice(",;")).writerows(
        [("timestamp", "message"), *((1741338942000, line) for line in text.splitlines())]
    )
    return out.getvalue()


def spaced_csv(text, rng):
    quoted = (line.replace('"', '""') for line in text.splitlines())
    return "timestamp, message\n" + "".join(f'1741338942000, "{line}"\n' for line in quoted)


def rich_box(text, rng):
    width = max(map(len, text.splitlines()))
    return (
        f"╭{'─' * (width + 2)}╮\n"
        + "".join(f"│ {line:{width}} │\n" for line in text.splitlines())
        + f"╰{'─' * (width + 2)}╯\n"
    )


LAYOUTS = {
    "plain": lambda text, rng: text,
    "hard-wrap": hard_wrap,
    "word-wrap": word_wrap,
    "glued": glue,
    "interleaved": interleave,
    "twice": lambda text, rng: text + text,
    "each-line-twice": each_line(lambda line, rng: f"{line}\n{line}"),
    "colours": each_line(lambda line, rng: f"\x1b[1;31m{line[:20]}\x1b[0m{line[20:]}"),
    "pager": each_line(lambda line, rng: f"ESC[93m{line}ESC[0m^M"),
    "cloudwatch": each_line(lambda line, rng: f"#033[34m{line}#033[0m#015"),
    "progress-bars": each_line(
        lambda line, rng: "\r 10%|█         | 5/50 [00:05<00:45,  1.00it/s]\r" * rng.randrange(2) + line
    ),
    "markdown-quote": each_line(lambda line, rng: "> " + re.sub(r"[\[\]_*#<>]", r"\\\g<0>", line)),
    "html-escapes": lambda text, rng: html.escape(text),
    "prose-around": lambda text, rng: (
        f"It may be out of memory, or NCCL error.\n```\n{text}```\nI tried `raise RuntimeError(x)`.\n"
    ),
    "srun": each_line(lambda line, rng: f" 0: {line}"),
    "nested-prefixes": each_line(lambda line, rng: f"[pod/train-0/main] {STAMP} {line}"),
    "ray": each_line(lambda line, rng: f"(Launcher pid=77) {line}"),
    "rich-box": rich_box,
    "docker": docker,
    "cri": cri,
    "csv": as_csv,
    "spaced-csv": spaced_csv,
    "double-spaced": each_line(lambda line, rng: f"{line}\n"),
}
ENCODINGS = {
    "utf-8": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-unmarked": lambda text: text.encode("utf-16-be"),
    "nul-first": lambda text: b"\0" + text.encode(),
    "invalid-bytes": lambda text: text.encode() + b"caf\xe9 \xff\xfe\n",
    "nuls": lambda text: text.encode().replace(b"\n", b"\n" + b"\0" * 500, 1),
}


def tar(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


PACKINGS = {
    "folder": lambda files: files,
    "odd-names": lambda files: {f"ü [x] *? {name}": data for name, data in files.items()},
    "each-gzip": lambda files: {f"{name}.gz": gzip.compress(data) for name, data in files.items()},
    "tar.zst": lambda files: {"job": zstd(tar(files))},
    "tar.xz": lambda files: {"job.txt": lzma.compress(tar(files))},
    "zip": lambda files: {"job.zip": zipped(files)},
    "zip-in-tar.bz2": lambda files: {"job.tbz": bz2.compress(tar({"inner.zip": zipped(files)}))},
    "two-copies": lambda files: files | {"copy.tar": tar(files)},
}


@cache
def originals(sample, with_dumps):
    files = {
        str(path.relative_to(sample / "input")): path.read_bytes()
        for path in sorted(sample.glob("input/**/*"))
        if path.is_file()
    }
    return {name: data for name, data in files.items() if with_dumps or not data.startswith(b"\x80")}


def gist(verdict):
    return verdict.cause, verdict.culprit_ranks, verdict.suspect_ranks, verdict.collective


def check(bundle, sample, rng, layout="plain", encoding="utf-8", packing="folder"):
    # Without its dumps, all of a sample's verdict rests on the text. Stamps from another day would disown them.
    files = originals(sample, layout == "plain")
    if layout in ("hard-wrap", "word-wrap", "glued", "interleaved", "progress-bars") and "pasted.txt" in files:
        files = {
            "pasted.txt": re.sub(rb"\n(?![\[`WE])", b"", files["pasted.txt"])
        }  # One wrap is not undone from under another.
    saved = {
        name: data if data.startswith(b"\x80") else ENCODINGS[encoding](LAYOUTS[layout](data.decode(), rng))
        for name, data in files.items()
    }
    assert gist(forensics.analyze(bundle(PACKINGS[packing](saved))).verdict) == gist(
        forensics.analyze(bundle(files)).verdict
    )


samples = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)


@samples
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_in_some_encoding_and_packing(bundle, sample, layout):
    rng = random.Random(f"{sample.name} {layout}")
    check(bundle, sample, rng, layout, rng.choice(list(ENCODINGS)), rng.choice(list(PACKINGS)))


@samples
@pytest.mark.parametrize("packing", PACKINGS)
def test_each_packing_with_the_dumps(bundle, sample, packing):
    rng = random.Random(f"{sample.name} {packing}")
    check(bundle, sample, rng, encoding=rng.choice(list(ENCODINGS)), packing=packing)


@samples
@pytest.mark.parametrize("layout", ["hard-wrap", "word-wrap"])
@pytest.mark.parametrize("seed", range(6))
def test_wrapping_at_many_widths(bundle, sample, layout, seed):
    check(bundle, sample, random.Random(seed), layout)
