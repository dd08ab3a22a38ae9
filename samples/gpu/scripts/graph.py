import time

import torch
import torch.distributed as dist
from common import DEVICE, RANK, start

start(eager=True)
gradient, side = torch.ones(1 << 16, device=DEVICE), torch.cuda.Stream()
for _ in range(5):
    dist.all_reduce(gradient, op=dist.ReduceOp.AVG)
    torch.cuda.synchronize()
    time.sleep(0.3)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    dist.all_reduce(gradient, op=dist.ReduceOp.AVG)
    time.sleep(8)  # A large model takes this long to capture.
began = time.monotonic()
for step in range(150):
    graph.replay()
    torch.cuda._sleep(2 * 10**8)
    if gradient.sum().item() and RANK == 0 and step % 10 == 0:
        print(f"step {step} | {time.monotonic() - began:.1f} s", flush=True)
del graph
dist.destroy_process_group()
