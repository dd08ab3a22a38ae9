"""Makes the sample bundles again: `make samples`. The real ones need PyTorch, and take about two minutes."""

import json
import pickletools
import random
import re
import shutil
import socket
import struct
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from samples.gloo import run_job
from tests.simulator import Fault, Layout, simulate, write_dumps, write_logs

REAL = "a real torchrun job on Gloo (PyTorch 2.13), with an injected fault; paths and the host name are replaced"
SIMULATED = "simulated"
HOST = "node-00"


@dataclass(frozen=True)
class Sample:
    name: str
    source: str
    make: Callable[[Path], None]
    expected: dict[str, Any]


def _pipeline(folder: Path) -> None:
    job = simulate(Layout(tp=2, pp=2, dp=3), Fault.HOST_STOPS, random.Random(1), culprit=9)
    write_dumps(job, folder / "traces", ring=12)
    write_logs(job, folder, signals=True)


def _wrapped_paste(folder: Path) -> None:
    write_logs(
        simulate(Layout(dp=8, per_node=8), Fault.HOST_STOPS, random.Random(2), culprit=5), folder, launcher=False
    )
    log = folder / "node-00.log"
    wrapped = [line[i : i + 110].rstrip() for line in log.read_text().splitlines() for i in range(0, len(line), 110)]
    log.unlink()
    page = ["My job hangs, and I wonder if it is CUDA out of memory. The log:", "```", *wrapped, "```", ""]
    (folder / "pasted.txt").write_text("\n".join(page))


SAMPLES = (
    Sample(
        "gloo-straggler",
        REAL,
        lambda folder: run_job(folder, 4, "--fault=hang", "--rank=2", dumps=True),
        {"cause": ["straggler"], "culprit_ranks": [2], "collective": {"op": "all_reduce"}, "world_size": 4},
    ),
    Sample(
        "gloo-mismatch",
        REAL,
        lambda folder: run_job(folder, 4, "--fault=skip", "--rank=3", "--step=3", dumps=True),
        {"cause": ["mismatch"], "culprit_ranks": [3], "collective": {"op": "all_gather"}, "world_size": 4},
    ),
    Sample(
        "gloo-disk-full",
        REAL,
        lambda folder: run_job(folder, 3, "--fault=disk-full", "--rank=1", launcher=("--tee=3",)),
        {"cause": ["storage"], "culprit_ranks": [1], "world_size": 3, "evidence": "No space left on device"},
    ),
    Sample(
        "nccl-pipeline",
        SIMULATED,
        _pipeline,
        {"cause": ["straggler"], "culprit_ranks": [9], "world_size": 12, "mentions": ["node-02"]},
    ),
    Sample(
        "nccl-wrapped-paste",
        SIMULATED,
        _wrapped_paste,
        {"cause": ["straggler"], "culprit_ranks": [5], "world_size": 8, "evidence": "Watchdog caught collective"},
    ),
)


def anonymous(data: bytes, folder: Path) -> bytes:
    stand_ins = {
        str(folder): "/app",
        sys.prefix: "/opt/venv",
        sys.base_prefix: "/opt/python",
        socket.getfqdn(): HOST,
        socket.gethostname(): HOST,
    }

    def replaced(text: bytes) -> bytes:
        for private, public in stand_ins.items():
            text = re.sub(rb"(?<![a-z])%s(?![a-z])" % re.escape(private.encode()), public.encode(), text)
        return text

    if not data.startswith(b"\x80"):
        return replaced(data)
    # Only the strings of a pickle are rewritten, so that the rest stays exactly as PyTorch encoded it.
    offsets = [offset for _, _, offset in pickletools.genops(data)]
    parts = [data[start:end] for start, end in pairwise([*offsets, len(data)])]
    strings = {part: replaced(part[5:]) for part in parts if part.startswith(b"X")}
    return b"".join(b"X" + struct.pack("<I", len(strings[p])) + strings[p] if p in strings else p for p in parts)


def main() -> None:
    for sample in SAMPLES:
        target = Path(__file__).parent / sample.name
        shutil.rmtree(target, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            sample.make(folder)
            for file in filter(Path.is_file, folder.rglob("*")):
                file.write_bytes(anonymous(file.read_bytes(), folder))
            shutil.copytree(folder, target / "input")
        expected = sample.expected | {"source": sample.source, "label": "known by construction"}
        (target / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
        print(f"made {sample.name}")


if __name__ == "__main__":
    main()
