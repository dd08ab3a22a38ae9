import torch
import torch.distributed as dist
from common import RANK, batches, loss_of, network, sgd, start, update
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard

start(eager=True)
model = network()
for part in (model[0], model[2], model):
    fully_shard(part)
optimizer = sgd(model)
for step, batch in enumerate(batches(10)):
    update(optimizer, loss_of(model, batch), step)
    if step == 4 and RANK == 0:
        weights = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
        torch.save(weights, "model.pt")
dist.destroy_process_group()
