"""python -m eachwise."""

import json
import subprocess
import sys

import pytest
import torch

import eachwise as ew
from eachwise._bench import command, list_cases, rows, workloads
from harness import python_environment

SCRIPT = """
import sys, torch, eachwise as ew
import neighbour
device = "cuda" if torch.cuda.is_available() else "cpu"
ew.foreach.add_([torch.ones(4, device=device), torch._neg_view(torch.ones(8, device=device))], 1)
torch._foreach_mul_([torch.ones(4, device=device)], 2)
print(__name__, sys.argv[1:], hasattr(torch.nn.utils.clip_grad_norm_.__wrapped__, "__wrapped__"))
sys.exit(3)
"""


def python(*args, **options):
    environment = python_environment()
    return subprocess.run(
        [sys.executable, *args], env=environment, capture_output=True, text=True, check=False, **options
    )


def eachwise(*args):
    return python("-m", "eachwise", *args)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "my train.py").write_text(SCRIPT)
    return str(tmp_path / "my train.py")


def test_info():
    lines = dict(line.split(maxsplit=1) for line in eachwise("info").stdout.splitlines())
    assert lines["eachwise"] == ew.__version__
    assert lines["torch"].startswith(torch.__version__)
    assert lines["GPU"].startswith(torch.cuda.get_device_name() if torch.cuda.is_available() else "none")
    assert lines["binding"].endswith(".so")
    assert {"NVRTC", "compiler", "cache"} <= lines.keys()


def test_run_passes_arguments_and_the_exit_status_and_reports(script):
    done = eachwise("run", script, "--lr", "1", "-m", "a b")
    assert (done.returncode, done.stdout) == (3, "__main__ ['--lr', '1', '-m', 'a b'] True\n")
    assert "add_: 1 calls, 1 items; 1 to PyTorch (conjugate)" in done.stderr
    assert ("mul_: 1 calls, 1 items" in done.stderr) == torch.cuda.is_available()


def test_run_under_torchrun(tmp_path):
    (tmp_path / "train.py").write_text("import torch, eachwise as ew; ew.foreach.zero_([torch.ones(2)])")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = python(*launch, "--local-addr=127.0.0.1", "-m", "eachwise", "run", "train.py", cwd=tmp_path, timeout=200)
    assert done.returncode == 0, done.stderr
    assert all(f"eachwise (rank {rank}): ran 1 calls" in done.stderr for rank in (0, 1))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "nowhere.py"], "no script 'nowhere.py'"),
        (["bench", "--op", "matmul"], "'matmul' is not in this suite"),
        (["bench", "--workload", "alexnet"], "invalid choice"),
    ],
)
def test_bad_arguments(args, message):
    done = eachwise(*args)
    assert done.returncode == 2
    assert message in done.stderr


def test_bench_filters_and_prints_json():
    done = eachwise("bench", "--workload", "one_small", "--op", "add_", "norm", "--dtype", "fp32", "--json")
    report = json.loads(done.stdout)
    assert [(row["workload"], row["op"], row["dtype"]) for row in report["rows"]] == [
        ("one_small", op, "float32") for op in ("add_", "norm")
    ]
    assert report["rows"][0]["floor_us"] == pytest.approx(12_000 / report["ceiling_gb_s"] / 1e3)
    assert ("the CPU" in report["device"]) != torch.cuda.is_available()
    assert "[2/2] one_small norm" in done.stderr


def test_bench_prints_a_table():
    header, row = eachwise("bench", "--workload", "one_small", "--op", "mul_").stdout.splitlines()[1:3]
    assert {"floor", "GPU", "share", "eager", "speed-up"} <= set(header.split())
    assert row.split()[:3] == ["one_small", "mul_", "bfloat16"]


@pytest.mark.parametrize("suite", command._SUITES)
def test_every_case_of_the_benchmark_passes_its_check(device, suite, monkeypatch):
    for case in command._SUITES[suite].cases.values():
        if suite == "shapes":
            shapes = {"images": [[2, 3, 4, 4]], "resnet50": [[8, 4, 4, 4], [128]]}.get(case.workloads[0], [[16, 256]])
            monkeypatch.setitem(workloads.WORKLOADS, "one_small", shapes)
        case.inputs(workloads.Workload("one_small", torch.float32, torch.device(device))).check()


def test_the_benchmark_refuses_to_time_a_wrong_result(monkeypatch):
    monkeypatch.setitem(ew._lists.operations, "add_", ew._lists.operations["sub_"])
    workload = workloads.Workload("one_small", torch.float32, torch.device("cpu"))
    with pytest.raises(AssertionError, match="not close"):
        rows.measure("add_", list_cases.CASES["add_"], workload, ceiling=1.0, slow_peers=False)
