import os

from accelerate import Accelerator, InitProcessGroupKwargs
from common import TIMEOUT, batches, loss_of, network, sgd

os.environ["LOCAL_RANK"] = "0"  # There is one GPU.
accelerator = Accelerator(kwargs_handlers=[InitProcessGroupKwargs(timeout=TIMEOUT)])
model = network()
model, optimizer = accelerator.prepare(model, sgd(model))
for step, batch in enumerate(batches(10)):
    loss = loss_of(model, batch)
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    accelerator.print(f"step {step} loss {loss.item():.4f}")
    if step == 4 and accelerator.is_main_process:
        print("mean loss", accelerator.gather(loss.detach()).mean().item())
accelerator.end_training()
