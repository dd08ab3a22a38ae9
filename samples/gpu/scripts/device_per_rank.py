import os

import torch
import torch.distributed as dist
from common import start

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
start()
dist.barrier()
dist.destroy_process_group()
