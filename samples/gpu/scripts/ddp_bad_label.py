import torch.distributed as dist
from common import RANK, batches, loss_of, network, sgd, start, update
from torch.nn.parallel import DistributedDataParallel

start()
model = DistributedDataParallel(network())
optimizer = sgd(model)
data = batches(10)
if RANK == 3:
    data[4][1][2] = 10
for step, batch in enumerate(data):
    update(optimizer, loss_of(model, batch), step)
dist.destroy_process_group()
