"""A vision transformer with layer decay, clipping and an average, on random images. It knows nothing of eachwise.

python -m eachwise run --all-optimizers examples/timm_loop.py
"""

import itertools
import json
import statistics
import time

import timm
import torch
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

STEPS = 24

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
with torch.device(device):
    model = timm.create_model("vit_small_patch16_224", num_classes=100)
    images, labels = torch.randn(32, 3, 224, 224), torch.randint(100, (32,))
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99))
optimizer = create_optimizer_v2(model, "adamw", lr=2e-4, weight_decay=0.05, layer_decay=0.75)
schedule = CosineLRScheduler(optimizer, STEPS, warmup_t=4, t_in_epochs=False)

losses, ticks = [], []
for step in range(STEPS):
    with torch.autocast(device.type, torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    average.update_parameters(model)
    schedule.step_update(step + 1)
    losses.append(loss.item())
    ticks.append(time.perf_counter())

seconds = statistics.median(end - start for start, end in itertools.pairwise(ticks[6:]))
print(json.dumps({"losses": losses, "step_ms": seconds * 1e3}))
