"""Processes that start together, are killed, or fork."""

import multiprocessing
import resource
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

import eachwise as ew
from eachwise import _binding, _build
from harness import needs_nvrtc
from isolation import in_new_process

# Links by copying the real binding, once the file `hold` is gone.
COMPILER = """#!/bin/sh
[ "$1" = --version ] && exit
[ "$1" = -shared ] || exec cat > /dev/null
for output; do :; done
echo linked >> "{folder}/links"
while [ -e "{folder}/hold" ]; do sleep 0.05; done
cp "{binding}" "$output"
"""


@pytest.fixture
def cold(tmp_path):
    """The variables for a process whose cache is empty."""
    _binding.load()
    (tmp_path / "c++").write_text(COMPILER.format(folder=tmp_path, binding=_build.find_built()))
    (tmp_path / "c++").chmod(0o700)
    (tmp_path / "links").touch()
    return {"CXX": tmp_path / "c++", "EACHWISE_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path}


def builds(folder):
    return len(Path(folder, "links").read_text().splitlines())


def cached(folder):
    return sorted(path.suffix or path.name for path in Path(folder).glob("cache/*/*"))


def add_one(device):
    """On the CPU it also fetches the kernel that a GPU would."""
    xs = [torch.ones(n, device=device) for n in (2, 1)]
    if device == "cpu" and torch.version.cuda:
        (only,) = ew.explain(ew.foreach.add_, xs, 1).groups[0].passes
        assert _binding.load().compile(only.source, only.kernels[0], 90, False).startswith(b"\x7fELF")
    ew.foreach.add_(xs, 1)
    return torch.cat(xs).tolist()


def forked(function, *args):
    """Starts a child, and gives the function that waits for its result."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    context.Process(target=lambda: sender.send(function(*args)), daemon=True).start()
    sender.close()
    return lambda: receiver.recv() if receiver.poll(120) else "it hangs"


def eight_ranks(device):
    together = multiprocessing.get_context("fork").Barrier(8)

    def rank():
        torch.ones(1, device=device)
        together.wait()
        return add_one(device)

    results = [result() for result in [forked(rank) for _ in range(8)]]
    return results, add_one(device), ew.stats()["compiles"]


@needs_nvrtc
def test_eight_processes_on_one_cold_cache(device, cold, tmp_path):
    assert in_new_process(eight_ranks, device, **cold) == ([[2, 2, 2]] * 8, [2, 2, 2], 0)
    assert (builds(tmp_path), cached(tmp_path)) == (1, [".kernel", ".so", "lock"])


def die_in_the_next_write():
    """The system kills a process that writes past its limit on a file's size, once the first part is written."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def killed_in_turn(device, folder):
    """What each of three processes leaves in the cache. Two are killed, and the last does the work."""

    def storing_the_binding():
        store = _build.store
        _build.store = lambda *args: (die_in_the_next_write(), store(*args))
        _binding.load()

    def storing_a_kernel():
        _binding.load()
        die_in_the_next_write()
        add_one("cpu")

    left = []
    for victim in (storing_the_binding, storing_a_kernel):
        process = multiprocessing.get_context("fork").Process(target=victim)
        process.start()
        process.join()
        parts = [path.parent.name for path in Path(folder).glob("cache/*/*") if path.stat().st_size == 1000]
        left.append((process.exitcode, parts))
    return left, add_one("cpu"), add_one(device), ew.stats()["cache_loads"]


@needs_nvrtc
def test_a_process_killed_while_it_writes_the_cache(device, cold, tmp_path):
    left, *results, cache_loads = in_new_process(killed_in_turn, device, str(tmp_path), **cold)
    assert left == [(-signal.SIGXFSZ, ["bindings"]), (-signal.SIGXFSZ, ["kernels"])]
    assert (results, builds(tmp_path)) == ([[2, 2, 2]] * 2, 2)
    assert cache_loads <= 1  # by the second call, of what the first compiled


def wait_for_the_link(folder):
    deadline = time.monotonic() + 120
    while builds(folder) == 0:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def killed_while_another_waits(device, folder):
    Path(folder, "hold").touch()
    builder = multiprocessing.get_context("fork").Process(target=_binding.load)
    builder.start()
    wait_for_the_link(folder)
    waiting = forked(add_one, device)
    time.sleep(0.3)
    builds_so_far = builds(folder)
    builder.kill()  # its compiler lives on
    builder.join()
    Path(folder, "hold").unlink()
    return builds_so_far, waiting()


def test_a_waiting_process_takes_over_from_a_killed_builder(device, cold, tmp_path):
    assert in_new_process(killed_while_another_waits, device, str(tmp_path), **cold) == (1, [2, 2, 2])
    assert builds(tmp_path) == 2


def fork_during_the_build(folder):
    Path(folder, "hold").touch()
    builder = threading.Thread(target=_binding.load)
    builder.start()
    wait_for_the_link(folder)
    child = forked(add_one, "cpu")
    Path(folder, "hold").unlink()
    builder.join()
    return child()


def test_a_fork_while_another_thread_builds(cold, tmp_path):
    assert in_new_process(fork_during_the_build, str(tmp_path), **cold) == [2, 2, 2]
    assert builds(tmp_path) == 1


def workers_of_a_loader(device):
    """They are forked from a process that has used the device and the thread pool."""
    add_one(device)
    ew.foreach.add_([torch.ones(1 << 20)], 1)
    ew.enable()

    def collate(batch):
        return ew.foreach.norm(ew.foreach.add([torch.zeros(1 << 20)], batch[0]), 1)[0].item() / 2**20

    loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork")
    return list(loader), add_one(device)


def test_workers_forked_after_use(device):
    assert in_new_process(workers_of_a_loader, device) == ([0, 1, 2, 3], [2, 2, 2])


def test_a_cached_binding_that_this_system_cannot_load_is_built_again(cold, tmp_path, monkeypatch):
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(cold["EACHWISE_CACHE_DIR"]))
    (tmp_path / "foreign.so").write_text("whole, and for another system")
    _build.store(tmp_path / "foreign.so", _build.cache_folder("bindings"), _build.cache_key())
    assert in_new_process(add_one, "cpu", **cold) == [2, 2, 2]
    assert (builds(tmp_path), _build.find_built().read_bytes()[:4]) == (1, b"\x7fELF")
