"""A LoRA fine-tune with Hugging Face's Trainer, on random weights and tokens. It knows nothing of eachwise.

python -m eachwise run examples/trainer_lora.py
"""

import itertools
import json
import statistics
import tempfile
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed

STEPS = 16


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ticks.append(time.perf_counter())


set_seed(0)
sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8, "vocab_size": 8192}
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=12, use_cache=False, **sizes))
    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (8 * STEPS, 256))]
with tempfile.TemporaryDirectory() as folder:
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "logging_steps": 1}
    arguments = TrainingArguments(folder, max_steps=STEPS, learning_rate=1e-3, weight_decay=0.01, **quiet)
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[clock := Clock()])
    trainer.train()

losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
seconds = statistics.median(end - start for start, end in itertools.pairwise(clock.ticks[4:]))
print(json.dumps({"losses": losses, "step_ms": seconds * 1e3}))
