"""What goes into a bundle, and that it still tells what its sources told."""

import gzip
import io
import json
import os
import pickle
import random
import re
import socket
import tarfile
import time
from hashlib import sha256

import pytest

import forensics
from tests.lines import OOM, SAMPLES, clean_up, dump, entry, nccl_init, timeout, traceback
from tests.test_saved_forms import LAYOUTS, gist, tar

TOKEN = "hf_" + "aB3xQ9" * 6


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
@pytest.mark.parametrize(("options", "ending"), [((), "tar.gz"), (("--redact",), "tar.zst")])
def test_a_bundle_has_the_verdict_of_its_sources(host, sample, options, ending):
    source = forensics.analyze(sample / "input")

    packed = host.collect(sample / "input", *options, ending=ending).analyze()

    assert gist(packed.verdict) == gist(source.verdict) and packed.verdict.fingerprint == source.verdict.fingerprint
    assert (packed.verdict.confidence, packed.warnings) == (source.verdict.confidence, source.warnings)


@pytest.mark.parametrize("layout", ["hard-wrap", "word-wrap", "nested-prefixes", "docker", "colours", "pdsh"])
def test_redaction_keeps_the_verdict_of_a_log_in_any_form(host, bundle, layout):
    lines = [f"+ python train.py {'--flag ' * count}--hub_token {TOKEN} --more" for count in range(0, 30, 3)]
    lines += [nccl_init(rank, 4, host="gpu-07") for rank in range(4)] + [timeout(rank) for rank in (0, 1, 3)]
    text = "\n".join([*lines, clean_up(0, -6, (1, 2, 3), host="gpu-07.hpc.example.org")]) + "\n"
    pdsh = "".join(f"gpu-07: {line}" for line in text.splitlines(keepends=True))
    folder = bundle({"job.log": pdsh if layout == "pdsh" else LAYOUTS[layout](text, random.Random(1))})

    packed = host.collect(folder, "--redact")

    verdict = packed.analyze().verdict
    assert gist(verdict) == gist(forensics.analyze(folder).verdict) and verdict.culprit_ranks == (2,)
    assert len(verdict.culprit_hosts) == 1 and b"gpu-07" not in packed.everything
    assert b"aB3xQ9" not in packed.everything


@pytest.mark.parametrize("prefix", ["gpu-0{}: ", "[pod/train-{}/main] ", "[trainer-worker-{}] "])
def test_a_redacted_prefix_still_names_a_host_and_a_groups_hash_is_no_secret(host, bundle, prefix):
    group = f"{sha256(b'a group').hexdigest()[:40]}(tp)"
    records = [traceback(OOM, rank) if rank == 2 else timeout(rank, group=group) for rank in range(4)]
    lines = [prefix.format(rank // 2) + line for rank, record in enumerate(records) for line in record.split("\n")]

    verdict = host.collect(bundle(*lines), "--redact").analyze().verdict

    assert verdict.culprit_hosts[0].startswith("host-") and verdict.collective.group == "tp"


def test_logs_scripts_and_configs_are_packed_and_checkpoints_and_data_are_not(host, bundle):
    wanted = {
        "slurm-7.out": ["nothing yet"],
        "logs/attempt_0/0/stderr.log": "",
        "run.sbatch": ["srun python train.py"],
        "conf/ds.json": '{"zero_optimization": {"stage": 3}}',
        "train.py": "import torch\n",
        "saved output.txt": traceback(OOM, 3),
        "long.txt": "chatter\n" * 700_000 + timeout(1),
    }
    unwanted = {
        "ckpt/step-9.pt": b"x" * 999,
        "ckpt/optimizer": b"\x80\x02ctorch\nentries\n." + bytes(200),
        "data/train.jsonl": ['{"prompt": "a question", "answer": "a reply"}'] * 99,
        "data/code.txt": f"{traceback('ValueError: an example')}\n" + "prose\n" * 800_000,
        "data/shard.tar": tar({f"{number}.cls": b"7" for number in range(150)}),
        "src/model.py": "import torch\n",
        ".env": "PASSPHRASE=correct horse\n",
    }

    packed = host.collect(bundle(wanted, unwanted))

    assert {name for name in packed.files if name.startswith("files/")} == {f"files/{name}" for name in wanted}
    assert {f"files/{name}" for name in unwanted} < packed.reasons("left_out").keys()


def test_a_named_file_standard_input_and_the_insides_of_archives_are_packed(host, bundle):
    folder = bundle({"notes.csv": "a,b\n", "old.tar.gz": gzip.compress(tar({"a.log": f"{TOKEN}\n".encode()}))})

    packed = host.collect(folder / "notes.csv", folder / "old.tar.gz", "-", input=traceback(OOM, 3))

    assert packed.files[f"files{folder}/old.tar.gz/a.log"] == b"[secret-1]\n"
    assert f"files{folder}/notes.csv" in packed.files and packed.analyze().verdict.culprit_ranks == (3,)


@pytest.mark.parametrize(
    ("keys", "age_s", "culprits"),
    [(("jdoe-1", "jdoe-1"), 0, (2,)), (("jdoe-1", "jdoe-2"), 0, ()), (("", ""), 0, ()), (("a", "a"), 86400, ())],
    ids=["one job", "two jobs", "no job", "an old log"],
)
def test_two_nodes_failures_with_nothing_else_in_common_are_tied_by_their_job(host, bundle, keys, age_s, culprits):
    folders = bundle(timeout(0)), bundle(traceback(OOM, 2))
    os.utime(folders[1] / "job.log", (time.time() - age_s,) * 2)

    packed = [host.collect(folder, env={"FORENSICS_JOB": key}) for folder, key in zip(folders, keys, strict=True)]

    analysis = forensics.analyze([one.path for one in packed])
    assert (len(analysis.runs), analysis.verdict.culprit_ranks) == (1 if culprits else 2, culprits)
    assert b"jdoe" not in packed[0].everything


def test_one_bundles_job_does_not_tie_its_own_folders(host, bundle):
    folder = bundle({"a/job.log": timeout(0), "b/job.log": traceback(OOM, 2)})
    assert len(host.collect(folder, env={"FORENSICS_JOB": "sweep"}).analyze().runs) == 2


def test_earlier_bundles_in_the_folder_are_not_packed_again(host, bundle):
    folder = bundle(traceback(OOM, 3))
    for name in ("a.tar.gz", "b.tar.zst", "b.tar.zst"):
        assert host.run(folder, "-o", folder / name).exit_code == 0
    assert [name for name in host.collect(folder).files if name.startswith("files/")] == ["files/job.log"]


def test_the_manifest_has_the_host_the_zone_checksums_and_what_could_not_be_read(host, bundle, monkeypatch):
    folder = bundle(traceback(OOM, 3), {"cut.log.gz": gzip.compress(b"step 1\n" * 9999)[:-20]})
    (folder / "elsewhere.log").symlink_to(host.folder / "dmesg")
    monkeypatch.setenv("NCCL_IB_HCA", "mlx5")
    monkeypatch.setenv("FAVOURITE_COLOUR", "heliotrope")
    host.zone("IST-5:30")

    packed = host.collect(folder)

    manifest = packed.manifest
    assert (manifest["host"], manifest["time_zone"], manifest["utc_offset_s"]) == ("node01", "IST", 19800)
    assert {entry["name"]: entry["sha256"] for entry in manifest["files"]} == {
        name: sha256(data).hexdigest() for name, data in packed.files.items() if name != "manifest.json"
    }
    assert manifest["settings"]["NCCL_IB_HCA"] == "mlx5" and b"heliotrope" not in packed.everything
    assert packed.reasons("left_out")["host/nvidia-smi"] == "is not installed"
    analysis = packed.analyze()
    assert sorted(warning.split()[0].rpartition("/")[2] for warning in analysis.warnings) == [
        "cut.log",
        "elsewhere.log",
    ]
    assert [(setting.name, setting.value) for setting in analysis.job.environment] == [("PyTorch", "2.9.1")]


def test_a_bundle_that_is_newer_is_refused_and_one_that_lost_a_file_says_so(host, bundle):
    packed = host.collect(bundle(traceback(OOM, 3), {"other.log": "text"}))

    lacking = forensics.analyze(bundle({name: data for name, data in packed.files.items() if "other" not in name}))
    assert lacking.warnings == ("files/other.log is in the bundle's manifest, but not in the bundle",)
    with pytest.raises(forensics.ForensicsError, match="from a newer Forensics"):
        forensics.analyze(bundle({"manifest.json": json.dumps(packed.manifest | {"forensics_bundle": 2})}))
    for damage in ({"files": 7}, {"host": None}, {"files": [{"name": "a", "kind": "stack", "rank": -1}]}):
        damaged = forensics.analyze(bundle(packed.files | {"manifest.json": json.dumps(packed.manifest | damage)}))
        assert "no bundle's manifest" in damaged.warnings[0] and damaged.verdict.culprit_ranks == (3,)


@pytest.mark.parametrize("form", ["pickle-2", "pickle-4", "json"])
def test_secrets_and_names_are_replaced_inside_dumps_which_stay_readable(host, bundle, form):
    hashed = sha256(b"a group").hexdigest()[:40]
    frames = [{"name": "step", "filename": f"/home/alice/{TOKEN}/train.py", "line": 7}]

    def of_rank(rank):
        entries = [entry(1, frames=frames), *([] if rank == 1 else [entry(2, state="scheduled", frames=frames)])]
        entries = [entry(1, group="1", process_group=(hashed, "tp")), *entries]
        data = dump(entries, 3, (len(entries) - 1, 1), protocol=4 if form == "pickle-4" else 2)
        return json.dumps(pickle.loads(data)) if form == "json" else data

    dumps = {f"trace_{rank}": of_rank(rank) for rank in range(3)}
    packed = host.collect(bundle(dumps, {"old/trace_9": dumps["trace_0"][:-50]}), "--redact")

    assert TOKEN.encode() not in packed.everything and b"alice" not in packed.everything
    loaded = (json.loads if form == "json" else pickle.loads)(packed.files["files/trace_0"])
    assert loaded["entries"][0]["process_group"][0] == hashed
    assert re.fullmatch(r"/home/user-\w+/\[secret-\d\]/train.py", loaded["entries"][1]["frames"][0]["filename"])
    analysis = packed.analyze()
    assert analysis.verdict.culprit_ranks == (1,) and "trace_9 is cut off" in analysis.warnings[0]


def test_secrets_are_masked_in_every_kind_of_file_and_wherever_they_recur(host, bundle, monkeypatch):
    monkeypatch.setenv("SITE_API_TOKEN", "plain-0ld-secret")
    monkeypatch.setenv("TORCH_HUB_TOKEN", TOKEN)
    error = {"message": {"message": "x", "extraInfo": {"py_callstack": traceback(f'KeyError: "{TOKEN}"', 3)}}}
    files = {
        "a.log": ["using plain-0ld-secret and hunter2-hunter2"],
        "error.json": json.dumps(error),
        "windows.log": f"token {TOKEN}\n".encode("utf-16"),
        "appended.log": b"PowerShell's >> goes on in UTF-16, whatever the file began in, as this one does\n"
        + f"token {TOKEN}\n".encode("utf-16-le"),
        "z.sh": ["export DB_PASSWORD=hunter2-hunter2"],
    }

    packed = host.collect(bundle(files))

    assert not [
        s for s in (TOKEN, "plain-0ld-secret", "hunter2") if s.encode() in packed.everything.replace(b"\0", b"")
    ]
    assert packed.analyze().verdict.culprit_ranks == (3,)
    with tarfile.open(fileobj=io.BytesIO(packed.path.read_bytes())) as archive:
        assert {(member.uname, member.uid) for member in archive} == {("", 0)}


@pytest.mark.parametrize("options", [(), ("--redact",)])
def test_bundles_from_several_nodes_are_analysed_together(host, options):
    sample = SAMPLES[0].parent / "nccl-pipeline"
    bundles = []
    for node in range(3):
        host.name(f"node-0{node}")
        own = [sample / f"input/traces/trace_{rank}" for rank in range(4 * node, 4 * node + 4)]
        bundles.append(host.collect(sample / f"input/node-0{node}.log", *own, *options).path)

    together, source = forensics.analyze(bundles), forensics.analyze(sample / "input")

    assert gist(together.verdict) == gist(source.verdict) and len(together.job.hosts) == len(source.job.hosts)


def test_a_file_that_two_bundles_share_counts_once_at_its_longest(host, bundle):
    folder = bundle("chatter\n" * 200 + traceback(OOM))
    first = host.collect(folder)
    with (folder / "job.log").open("a") as log:
        log.write(clean_up(2, 1, (0, 1, 3)))

    together = forensics.analyze([first.path, host.collect(folder).path, host.collect(folder).path])

    assert gist(together.verdict) == gist(forensics.analyze(folder).verdict) and together.verdict.culprit_ranks == (2,)
    assert len(together.runs) == 1 and sum("is a copy of" in (file.note or "") for file in together.files) == 2


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["job.log", "-o", "b.zip"], ".tar.gz or .tar.zst"),
        (["job.log", "-o", "nowhere/b.tar.gz"], "does not exist"),
        (["missing.log", "-o", "b.tar.gz"], "missing.log does not exist"),
        (["model.pt", "-o", "b.tar.gz"], "nothing to collect (model.pt is binary"),
        (["-o", "b.tar.gz"], "at least one PATH"),
        (["job.log", "-o", "b.tar.gz", "--upload", "localhost"], "needs the server's address"),
    ],
)
def test_wrong_use_gets_one_line_and_writes_nothing(host, bundle, monkeypatch, arguments, reason):
    monkeypatch.chdir(folder := bundle("text", {"model.pt": b"\x7fELF"}))

    result = host.run(*arguments)

    assert result.exit_code == 2 and reason in result.stderr and result.stderr.count("\n") == 1
    assert sorted(path.name for path in folder.iterdir()) == ["job.log", "model.pt"]


def test_the_bundle_stays_when_the_server_is_down(host, bundle, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = host.run(bundle(traceback(OOM, 3)), "-o", tmp_path / "b.tar.gz", "--upload", url)

    assert result.exit_code == 2 and "Connection refused); the bundle is still at" in result.stderr
    assert forensics.analyze(tmp_path / "b.tar.gz").verdict.culprit_ranks == (3,)
