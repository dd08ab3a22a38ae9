"""One rank in one trial: a forked process that makes the calls, and reports where it is."""

from __future__ import annotations

import json
import os
import pickle
import resource
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from forensics.replay.standalone.trial import Step, Task, first_status

TIMED_REPEATS = 4
"""The first is not counted, since it sets up connections and buffers."""
RETIREMENT_S = 1.0
HARMFUL_SETTINGS = ("NCCL_BLOCKING_WAIT", "NCCL_DESYNC_DEBUG", "NCCL_DEBUG_INFO_PIPE_FILE", "NCCL_EXTRA_DUMP_ON_EXEC")
"""These change how a hang ends, or would overwrite the job's own dumps. Each goes with or without `TORCH_`."""


@dataclass(frozen=True)
class Place:
    """Where a worker runs, and how it finds its peers."""

    backend: str
    connect: Callable[[], Any]
    timeout_s: float
    beat_s: float
    gpu: int | None
    shares_gpu: bool


def pattern(count: int, dtype: str, device: Any) -> Any:
    """Small whole numbers, which every dtype holds exactly."""
    block = (torch.arange(101, device=device) + 1).to(getattr(torch, dtype))
    return block.repeat(-(-count // len(block)))[:count]


def prepare(step: Step, group: Any, device: Any) -> tuple[Callable[[], Any], Any, Any]:
    """Return a function that starts the call, the tensor that it fills, and what that must hold afterwards."""
    op, count, root = step["op"], step["count"], step["root"]
    if op in ("matmul", "exchange", "send"):
        return _prepare_without_group(step, group, device)
    size, position, is_root = dist.get_world_size(group), dist.get_rank(group), dist.get_rank() == root
    whole = pattern(count * (1 if op in ("all_reduce", "reduce", "broadcast") else size), step["dtype"], device)
    share, out = whole[position * count : (position + 1) * count], torch.zeros_like(whole)
    options = {"group": group, "async_op": True}
    if op == "barrier":
        return partial(start_barrier, group, device), None, None
    if op == "broadcast":
        out = whole.clone() if is_root else out
        return partial(dist.broadcast, out, root, **options), out, whole
    if op == "all_gather" and device.type == "cuda":
        gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
        return partial(gather, out, share, **options), out, whole
    if op == "all_gather":
        return partial(dist.all_gather, list(out.split(count)), share, **options), out, whole
    if op == "all_to_all":
        return partial(dist.all_to_all_single, out, share.repeat(size), **options), out, whole
    if op == "gather":
        parts = list(out.split(count)) if is_root else None
        return partial(dist.gather, share, parts, root, **options), out, whole if is_root else None
    if op == "scatter":
        parts = list(whole.split(count)) if is_root else None
        return partial(dist.scatter, out[:count], parts, root, **options), out[:count], share
    # Each element of a sum comes from one rank, so that it is exact in any dtype and any group.
    out[position::size] = whole[position::size]
    if op == "reduce_scatter":
        mine = torch.zeros_like(share)
        return partial(start_reduce_scatter, mine, out, group), mine, share
    if op == "reduce":
        return partial(dist.reduce, out, root, **options), out, whole if is_root else None
    return partial(dist.all_reduce, out, **options), out, whole


def _prepare_without_group(step: Step, group: Any, device: Any) -> tuple[Callable[[], Any], Any, Any]:
    count, peer = step["count"], step["peer"]
    if step["op"] == "matmul":
        matrix = pattern(count * count, step["dtype"], device).view(count, count)
        identity, out = torch.eye(count, device=device), torch.zeros_like(matrix)

        def multiply() -> None:
            torch.mm(matrix, identity, out=out)

        return multiply, out, matrix
    sent = pattern(count, step["dtype"], device)
    out = torch.zeros_like(sent)
    if step["op"] == "exchange":
        both = [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, out, peer)]
        return partial(dist.batch_isend_irecv, both), out, sent
    if dist.get_rank() == step["root"]:
        return partial(dist.isend, sent, peer, group), None, None
    return partial(dist.irecv, out, peer, group), out, sent


def start_barrier(group: Any, device: Any) -> Any:
    """NCCL's own barrier is this all_reduce, and then a wait that cannot be watched."""
    if device.type == "cuda":
        return dist.all_reduce(torch.zeros(1, device=device), group=group, async_op=True)
    return dist.barrier(group, async_op=True)


def start_reduce_scatter(share: Any, whole: Any, group: Any) -> Any:
    try:
        return getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)(
            share, whole, group=group, async_op=True
        )
    except RuntimeError as error:
        if share.is_cuda or "support" not in str(error):
            raise
    dist.all_reduce(whole, group=group)  # Old releases of Gloo lack it. New ones do this themselves.
    share.copy_(whole.split(len(share))[dist.get_rank(group)])
    return None


def finish(work: Any, device: Any) -> None:
    """On a GPU, `wait` only orders the streams. Polling an event waits for the kernel without holding the GIL."""
    for item in work if isinstance(work, list) else [work]:
        if item is not None:
            item.wait()
    if device.type == "cuda":
        event = torch.cuda.Event()
        event.record()
        began = time.perf_counter()
        while not event.query():
            time.sleep(min((time.perf_counter() - began) / 100, 0.01))


class Worker:
    def __init__(self, task: Task, place: Place, supervisor: Connection) -> None:
        self._task, self._place, self._supervisor = task, place, supervisor
        self._status, self._lock = first_status(), threading.Lock()
        self._device = torch.device("cpu" if place.gpu is None else f"cuda:{place.gpu}")
        self._groups: list[Any] = []
        self._store: Any = None

    def live(self, parent: int) -> None:
        """Stay alive until told to end, even after an error: a closed connection would release the peers."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._set_environment()
        threading.Thread(target=self._work, daemon=True).start()
        while not self._supervisor.poll(self._place.beat_s) and os.getppid() == parent:
            self._report(beats=self._status["beats"] + 1)
        if self._place.backend == "nccl" and dist.is_initialized():
            # Abort ends the kernels that still spin. It can hang too, and releases before 2.6 leave it to the driver.
            signal.alarm(10)
            with suppress(Exception):
                dist.distributed_c10d._abort_process_group()

    def _set_environment(self) -> None:
        for name in HARMFUL_SETTINGS:
            os.environ.pop(name, None)
            os.environ.pop(f"TORCH_{name}", None)
        os.environ.update(TORCH_NCCL_DUMP_ON_TIMEOUT="0", TORCH_NCCL_ASYNC_ERROR_HANDLING="1")
        os.environ.update(TORCH_FR_BUFFER_SIZE="2000", TORCH_NCCL_TRACE_BUFFER_SIZE="2000")
        if self._place.shares_gpu:
            # NCCL refuses two ranks on one GPU of one host. As different hosts, they talk over sockets.
            os.environ.update(NCCL_HOSTID=f"replay-{self._task['index']}", NCCL_NET="Socket", NCCL_NVLS_ENABLE="0")

    def _report(self, **changes: Any) -> None:
        with self._lock:
            self._status.update(changes)  # type: ignore[typeddict-item]
            self._supervisor.send(self._status)

    def _work(self) -> None:
        try:
            self._set_up()
            self._take_turn()
            for step in self._task["steps"]:
                self._perform(step)
            self._dump(in_flight=0)
            self._report(state="idle", operation=None)
        except Exception as error:
            self._report(state="raised", detail=f"{type(error).__name__}: {error}")
            self._pass_turn()

    def _set_up(self) -> None:
        task, place = self._task, self._place
        torch.set_num_threads(1)
        dist.set_debug_level(dist.DebugLevel.OFF)
        if place.gpu is not None:
            torch.cuda.set_device(place.gpu)
        # The supervisors end a trial. The backend's own timeout only guards against their loss.
        timeout = timedelta(seconds=3 * place.timeout_s)
        self._store = place.connect()
        dist.init_process_group(
            place.backend, store=self._store, rank=task["index"], world_size=task["size"], timeout=timeout
        )
        self._groups = [dist.new_group(members, timeout=timeout) for members in task["groups"]]
        for step in task["warm_up"]:
            self._call(step)
        if task["is_timed"]:  # NCCL needs a whole group to have met before some of it exchange in a batch.
            finish(start_barrier(None, self._device), self._device)
        if self._store.add("ready", 1) == task["size"]:
            self._store.set("turn 0", "")
        self._store.wait(["turn 0"])

    def _take_turn(self) -> None:
        if self._task["dumps"]:
            self._store.wait([f"turn {self._task['turn']}"])

    def _pass_turn(self) -> None:
        if self._task["dumps"] and self._store:
            self._store.set(f"turn {self._task['turn'] + 1}", "")

    def _perform(self, step: Step) -> None:
        key, status = step["operation"], self._status
        self._report(state="running", operation=key)
        entering = partial(self._report, state="waiting")
        tries = [self._call(step, entering, self._dump) for _ in range(TIMED_REPEATS if self._task["is_timed"] else 1)]
        self._report(
            state="running",
            passed=[*status["passed"], key],
            seconds=[*status["seconds"], min(seconds for seconds, _ in tries[1:] or tries)],
            wrong=status["wrong"] + ([] if all(is_right for _, is_right in tries) else [key]),
        )

    def _call(
        self, step: Step, entering: Callable[[], None] = lambda: None, entered: Callable[[], None] = lambda: None
    ) -> tuple[float, bool]:
        """Return how long it took, and whether its result is right."""
        group, device = None if step["group"] is None else self._groups[step["group"]], self._device
        start, out, expected = prepare(step, group, device)
        finish(None, device)
        entering()
        began = time.perf_counter()
        work = start()
        entered()
        finish(work, device)
        seconds = time.perf_counter() - began
        if step["then_barrier"]:
            work = start_barrier(group, device)
            entered()
            finish(work, device)
        return seconds, expected is None or bool(torch.equal(out, expected))

    def _dump(self, in_flight: int = 1) -> None:
        """Write the flight recorder's dump under the job's own rank numbers, and let the next rank begin."""
        task = self._task
        if not task["dumps"]:
            return
        dump = self._recorded(in_flight)
        for group in dump["pg_config"].values():
            group["ranks"] = str([task["ranks"][index] for index in json.loads(group["ranks"])])
        unfinished = Path(task["dumps"], f".trace_{task['rank']}")
        unfinished.write_bytes(pickle.dumps(dump, protocol=2))
        unfinished.replace(unfinished.with_name(f"trace_{task['rank']}"))
        self._pass_turn()

    def _recorded(self, in_flight: int) -> Any:
        """Gloo retires an entry a moment after its caller has gone on, and until then the rank seems to wait in it."""
        is_nccl = self._place.backend == "nccl"
        record = getattr(torch._C._distributed_c10d, "_dump_nccl_trace" if is_nccl else "_dump_fr_trace")
        deadline = time.monotonic() + RETIREMENT_S
        while True:
            dump = pickle.loads(record(includeStackTraces=False))
            finished = dump["entries"][: len(dump["entries"]) - in_flight]
            if is_nccl or all(entry["retired"] for entry in finished) or time.monotonic() > deadline:
                return dump
            time.sleep(0.005)
