import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import RANK, batches, loss_of, network, sgd, start, update
from torch.nn.parallel import DistributedDataParallel

start()
model = DistributedDataParallel(network())
optimizer = sgd(model)
for step, batch in enumerate(batches(int(sys.argv[1]))):
    time.sleep(float(sys.argv[2]) if RANK == 1 else 0)
    loss = loss_of(model, batch)
    update(optimizer, loss, step)
    loss.item()
dist.barrier()
time.sleep(1)
Path(f"evidence/trace_{RANK}").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
dist.destroy_process_group()
