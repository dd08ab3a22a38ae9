"""Runs the jobs of jobs.toml on one GPU, and leaves each as a sample: `python -m samples.gpu.make FOLDER [NAME...]`."""

import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tests.capture.jobs import FORENSICS, Site, free_port, torchrun
from tests.replay.processes import on_loopback

HERE = Path(__file__).parent
AT_ONCE = 6
TIMEOUT_S = 25
PATIENCE_S = 150
SOURCE = "a real torchrun job on NCCL, whose ranks shared one GPU; paths and the host name are replaced"


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    label: dict[str, Any]
    how: Literal["timeout", "stall", "plain", "snapshot"] = "timeout"
    """Under `forensics run`, until the watchdog or `--end-on-stall` ends it; or alone, to its end or a snapshot."""
    ranks: int = 4
    settings: dict[str, str] = field(default_factory=dict)


def _settings(job: Job, site: Site) -> dict[str, str]:
    settings = on_loopback() | {
        "NCCL_NET": "Socket",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}",
        "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "2000",  # The watchdog sleeps four times this long before it aborts.
    }
    if job.how in ("timeout", "plain"):
        settings["TIMEOUT_S"] = str(TIMEOUT_S)
    if job.how in ("plain", "snapshot"):
        settings["TORCH_FR_DUMP_TEMP_FILE"] = str((site.evidence if job.how == "plain" else site.folder) / "trace_")
    if job.how == "snapshot":
        settings["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] = str(site.folder / "pipe_")
    return settings | job.settings


def _run(job: Job, site: Site) -> None:
    script, *arguments = job.command.split()
    shutil.copy(HERE / "scripts" / script, site.folder / "train.py")
    shutil.copy(HERE / "scripts/common.py", site.folder)
    site.evidence.mkdir()
    del site.environment["OMP_NUM_THREADS"]
    wrappers = {"timeout": ["run", "--"], "stall": ["run", f"--stall={TIMEOUT_S}", "--end-on-stall", "--"]}
    wrapper = [*FORENSICS, *wrappers[job.how]] if job.how in wrappers else []
    command = torchrun(free_port(), f"--nproc-per-node={job.ranks}", "train.py", *arguments)
    running = site.start(*wrapper, *command, **_settings(job, site))
    if job.how == "snapshot":
        running.says("step 3")
        time.sleep(5)
        site.call("snapshot", f"--pid={running.process.pid}", "-o", site.folder / "snapshot.tar.gz")
        shutil.unpack_archive(site.folder / "snapshot.tar.gz", site.evidence, filter="data")
        return
    with suppress(subprocess.TimeoutExpired):
        running.process.wait(PATIENCE_S)
    print(f"{job.name} ended with {running.process.poll()}", flush=True)
    if not wrapper:
        shutil.copy(running.log, site.evidence / "console.log")


def _label(job: Job) -> dict[str, Any]:
    lines = (HERE / "scripts" / job.command.split()[0]).read_text().splitlines()
    label = job.label | {"world_size": job.ranks, "source": SOURCE, "label": "known by construction"}
    if quoted := label.get("at"):
        label["at"] = [f"train.py:{n}" for n, line in enumerate(lines, 1) if any(text in line for text in quoted)]
    return label


def make(job: Job, sample: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, closing(Site(Path(scratch).resolve())) as site:
        _run(job, site)
        site.keep(sample, _label(job))


def main() -> None:
    folder, *names = sys.argv[1:]
    jobs = {name: Job(name, **fields) for name, fields in tomllib.loads((HERE / "jobs.toml").read_text()).items()}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        runs = [pool.submit(make, jobs[name], Path(folder, name)) for name in names or jobs]
    for run in runs:
        run.result()


if __name__ == "__main__":
    main()
