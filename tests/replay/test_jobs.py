"""Real jobs of three ranks under `forensics run`, with the verdict and the replay of each. Their labels were written first.

They are too slow for every run: `make test-gpu` runs them on NCCL, and `make test-gloo-jobs` on Gloo.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.capture.jobs import FORENSICS, Site, analysed, free_port, torchrun
from tests.replay.processes import on_loopback

FAULTY = Path(__file__).with_name("faulty.py")
CAUSES = {"straggler": "straggler", "mismatch": "mismatch", "hung-batch": "straggler", "stuck-kernel": "straggler"}
STALL_S = {"gloo": 8, "nccl": 30}
"""Starting CUDA and NCCL is a pause too."""
JOBS = [
    ("gloo", "straggler"),
    ("gloo", "mismatch"),
    ("gloo", "hung-batch"),
    *(pytest.param("nccl", fault, marks=pytest.mark.gpu) for fault in CAUSES),
]

pytestmark = pytest.mark.skipif("BUNDLES" not in os.environ, reason="the Makefile's targets run these")


@pytest.fixture
def work(tmp_path):
    site = Site(tmp_path.resolve())
    shutil.copy(FAULTY, site.folder)
    yield site
    site.close()


@pytest.mark.parametrize(("backend", "fault"), JOBS)
def test_the_verdict_is_right_and_its_replay_agrees(backend, fault, work, processes):
    if backend == "nccl" and not processes.gpus:
        pytest.skip("there is no GPU")
    sample = Path(os.environ["BUNDLES"], f"{backend}-{fault}").resolve()
    source = f"a real torchrun job on {backend}, with an injected fault; paths and the host name are replaced"
    label = {"cause": [CAUSES[fault]], "culprit_ranks": [2], "world_size": 3}
    # Only with timing does a dump tell a kernel that has started from one that is queued behind a stuck one.
    settings = on_loopback() | {"TORCH_NCCL_ENABLE_TIMING": str(int(fault == "stuck-kernel"))}
    command = torchrun(free_port(), "--nproc-per-node=3", FAULTY.name, backend, fault)

    job = work.run(f"--stall={STALL_S[backend]}", "--end-on-stall", "--", *command, **settings)
    job.process.wait(600)
    # Before anything is checked, since a bundle that we get wrong is worth the most.
    work.keep(sample, label | {"source": source, "label": "known by construction"})
    replayed = work.start(*FORENSICS, "replay", sample / "input", f"--backend={backend}", "--format=json")
    assert replayed.process.wait(1200) == 0, replayed.output
    (sample / "replay-result.json").write_text(replayed.output)

    verdict, result = analysed(sample / "input").verdict, json.loads(replayed.output)
    assert (verdict.cause, verdict.culprit_ranks) == (CAUSES[fault], (2,)), job.output
    is_recorded = (backend, fault) != ("gloo", "hung-batch")  # Gloo's dumps have no sends or recvs.
    assert (result["backend"], result["outcome"]) == (backend, "confirmed" if is_recorded else "inconclusive"), result
    assert [item["result"] for item in result["experiments"]] == ["stalled", "passed"]
