"""Runs checks in real processes, joined over loopback. A test's file is also the program that each rank runs."""

import datetime
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from harness import python_environment


class Checks:
    """A decorator that collects them."""

    def __init__(self):
        self.functions = []

    def __call__(self, function):
        self.functions.append(function)
        return function

    def start_ranks(self, program, device, ranks, folder):
        if not dist.is_available():
            pytest.skip("needs torch.distributed")
        ranks = ranks if device == "cpu" else min(torch.cuda.device_count(), ranks)  # NCCL needs a GPU for each
        environment = python_environment(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1)
        environment["PYTHONPATH"] += f":{Path(__file__).parent}"
        command = [sys.executable, program, device, str(ranks), str(folder)]
        processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(ranks)]
        try:
            assert [process.wait(400) for process in processes] == [0] * ranks
        finally:
            for process in processes:
                process.kill()
        failures = [text for rank in range(ranks) for text in json.loads((folder / f"{rank}.json").read_text())]
        assert not failures, "\n".join(failures)

    def run_rank(self, make_world):
        device, ranks, folder, rank = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4])
        if device == "cuda":
            torch.cuda.set_device(rank)
        dist.init_process_group(
            "gloo" if device == "cpu" else "nccl",
            init_method=f"file://{folder}/store",
            rank=rank,
            world_size=ranks,
            timeout=datetime.timedelta(seconds=120),
        )
        world, failures = make_world(device, ranks), []
        world.folder = folder
        for function in self.functions:
            torch.manual_seed(0)
            try:
                function(world)
            except Exception:
                failures.append(traceback.format_exc())
                break  # the other ranks may be waiting for this one
        (folder / f"{rank}.json").write_text(json.dumps(failures))
        if not failures:
            dist.destroy_process_group()
        os._exit(0)  # gloo's threads may abort a process while its interpreter shuts down
