import torch.distributed as dist
from common import DEVICE, RANK, batches, network, sgd, start, update
from torch import nn
from torch.distributed.fsdp import fully_shard


class Multimodal(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.text = nn.Sequential(nn.Linear(64, 2048), nn.Linear(2048, 64)).to(DEVICE), network()

    def forward(self, inputs, has_image):
        if has_image:
            inputs = inputs + self.vision(inputs)
        return self.text(inputs)


start()
model = Multimodal()
for part in (model.vision, model.text, model):
    fully_shard(part)
optimizer = sgd(model)
for step, (inputs, labels) in enumerate(batches(10)):
    logits = model(inputs.to(DEVICE), has_image=(RANK, step) != (2, 4))
    update(optimizer, nn.functional.cross_entropy(logits, labels.to(DEVICE)), step)
dist.destroy_process_group()
