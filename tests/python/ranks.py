"""Runs checks in real processes, joined over loopback. A test's file is also the program that starts the ranks."""

import contextlib
import datetime
import importlib
import json
import multiprocessing
import os
import signal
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

    def start_ranks(self, program, device, ranks, folder, may_share_gpus=False):
        if not dist.is_available():
            pytest.skip("needs torch.distributed")
        if device == "cuda" and not may_share_gpus:
            ranks = min(torch.cuda.device_count(), ranks)  # NCCL needs a GPU for each
        environment = python_environment(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1)
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or an import may start CUDA, which forbids a fork
        environment["PYTHONPATH"] += f":{Path(__file__).parent}"
        command = [sys.executable, program, device, str(ranks), str(folder)]
        with subprocess.Popen(command, env=environment, process_group=0) as process:
            try:
                assert process.wait(400) == 0
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        failures = [text for rank in range(ranks) for text in json.loads((folder / f"{rank}.json").read_text())]
        assert not failures, "\n".join(failures)

    def run_ranks(self, make_world):
        """They are forked, since their imports take longer than most checks."""
        device, ranks, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
        for module in ("_dynamo", "distributed.fsdp", "distributed.tensor", "distributed.checkpoint.state_dict"):
            importlib.import_module(f"torch.{module}")
        start = multiprocessing.get_context("fork").Process
        processes = [start(target=self._run, args=(make_world, device, ranks, folder, rank)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        sys.exit(any(process.exitcode for process in processes))

    def _run(self, make_world, device, ranks, folder, rank):
        if device == "cuda":
            torch.cuda.set_device(rank % torch.cuda.device_count())
        dist.init_process_group(
            "nccl" if device == "cuda" and ranks <= torch.cuda.device_count() else "gloo",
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
