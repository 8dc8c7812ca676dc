"""tools/figures without a GPU: tables from made-up measurements, and the steps around a stand-in benchmark."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tools/figures"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

PYTHON = """suite,op,workload,dtype,floor_us,extra_bytes,contestant,gpu_us,eager_us,host_us,first_call_s
lists,clip_grad_norm_,resnet50,bfloat16,90,0,eachwise,100,120,10,1
lists,clip_grad_norm_,resnet50,bfloat16,90,0,torch,95,1500,10,1
lists,mul_,resnet50,bfloat16,90,0,eachwise,100,100,10,1
lists,mul_,resnet50,bfloat16,90,0,torch,50,99,10,1
"""
CPP = """row,workload,contestant,microseconds,GB/s,share
reduce/sum/f32,2^28,"eachwise",1,{0},{1}
reduce/sum/f32,2^28,"CUB 3.0",1,1000,0.5
reduce/sum/f32,2^28,"CUB 3.5",1,1600,0.8
"""
STUDY = """op,dtype,kernel,vector_bytes,threads,staged,persistent,cold_us,warm_us,registers,occupancy,l2_sectors
add_,bfloat16,default,,,,,27,22,24,81,2600000
add_,bfloat16,setting,8,256,1,0,30,20,16,80.2,2500000
lerp_,float32,default,,,,,48,,24,81,5100000
lerp_,float32,setting,8,512,1,0,60,,24,90.4,5000000
"""
CUDA_TILE = """row,workload,contestant,microseconds,GB/s,share
memory/fill/u8,2^28,"tile",1,1010,0.505
memory/fill/u8,2^28,"usual",1,1000,0.5
memory/fill/u8,2^28,"CUB 3.4",1,505,0.2525
"""
TUNING = """sweep,card,call,setting,baseline,value,unit
loads,A1,relu,copies,0,900,GB/s
loads,A1,relu,plain,1,1000,GB/s
loads,B2,relu,plain,1,2000,GB/s
vectors,A1,relu,four,1,800,GB/s
"""


def tool(name, *args, **options):
    return subprocess.run([sys.executable, TOOLS / name, *args], capture_output=True, text=True, check=False, **options)


def block(name, content=""):
    return f"<!-- figures: {name} -->\n{content}<!-- end -->\n"


@pytest.fixture
def root(tmp_path):
    machine = {"name": "NVIDIA A1", "host": "a host", "torch": "2.11", "ceiling_gb_s": 2000}
    files = {
        "A1/machine.json": json.dumps(machine),
        "A1/python-lists.csv": PYTHON,
        "A1/cpp-arrays.csv": CPP.format(1200, 0.6),
        "A1/study.csv": STUDY,
        "A1/tile.csv": CUDA_TILE,
        "B2/cpp-arrays.csv": CPP.format(2000, 1),
        "tuning.csv": TUNING,
    }
    for name, text in files.items():
        path = tmp_path / "docs/figures/data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path


def rendered(root, text):
    pytest.importorskip("matplotlib")
    (root / "README.md").write_text(text)
    done = tool("render.py", "--root", root)
    assert done.returncode == 0, done.stderr
    return (root / "README.md").read_text()


def test_the_docs_agree_with_the_measurements():
    done = tool("render.py", "--check")
    assert done.returncode == 0, done.stderr


def test_each_table_stands_once(root: Path) -> None:
    (root / "README.md").write_text(block("nothing"))
    known = tool("render.py", "--root", root).stderr.partition("choose from ")[2].strip().split(", ")
    shown = [name for page in PAGES for name in re.findall(r"^<!-- figures: (\S+) -->", page.read_text(), re.MULTILINE)]
    assert sorted(shown) == sorted(known)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_reach_their_files_and_headings(page: Path) -> None:
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_tables_come_from_the_measurements_and_prose_stays(root):
    names = [
        "clipping",
        "python-losses",
        "cpp-reductions",
        "cpp-losses",
        "study",
        "cuda-tile",
        "tuning-loads",
        "packed",
    ]
    text = rendered(root, "".join(f"Before {name}.\n{block(name, 'old' + chr(10))}" for name in names) + "After.\n")
    lines = text.replace("\N{MULTIPLICATION SIGN}", "x").replace("\N{EN DASH}", " to ").splitlines()
    assert [line for line in lines if line.startswith(("Before", "After", "old"))] == [
        *(f"Before {name}." for name in names),
        "After.",
    ]
    assert {
        "| `resnet50` | 120 | 12.5x | 0.75 |",
        "| A1 | `resnet50` | bf16 | GPU | torch | `mul_` 0.50, `clip_grad_norm_` 0.95 |",
        "| `reduce/sum/f32` | 1,200 | 0.60 | 0.750 | 2,000 | 1.00 | 1.250 |",
        "Pairs of row and size below 0.98 of the faster CUB: 1 of 1 on the A1, 0 of 1 on the B2.",
        "| `reduce/sum/f32` | 0.750 at 2^28 |",
        "| `cp.async` | 8 | 0.80 to 0.90 | 1.10 | 80 to 90 |",
        "| fill | - | 1.010 | 2.00 |",
        "| relu | A1 | 0.90 | **1** |",
        "| relu | B2 | - | **1** |",
        "Not measured.",
    } <= set(lines)
    assert "| eager | torch |" not in text  # mul_'s 0.99 is within the noise
    assert (root / "docs/figures/speed.png").read_bytes().startswith(b"\x89PNG")
    assert tool("render.py", "--root", root, "--check").returncode == 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (block("nothing"), [], "no table 'nothing'"),
        ("<!-- figures: packed -->\nProse.\n" + block("clipping"), [], "needs a line `<!-- end -->`"),
        (block("clipping", "old\n"), ["--check"], "run tools/figures/render.py"),
    ],
)
def test_a_bad_or_stale_page_is_named_and_left(root, text, options, message):
    (root / "README.md").write_text(text)
    done = tool("render.py", "--root", root, *options)
    assert done.returncode == 1
    assert message in done.stderr
    assert "README.md" in done.stderr
    assert (root / "README.md").read_text() == text


def test_a_wrong_result_is_not_rendered(root):
    (root / "docs/figures/data/B2/cpp-arrays.csv").write_text(CPP.format(0, 0))
    assert "eachwise gave a wrong result for reduce/sum/f32" in tool("render.py", "--root", root).stderr


@pytest.mark.parametrize("status", [0, 1])
def test_measuring_replaces_only_what_it_finished(root, status):
    programs = {
        "nvidia-smi": "echo NVIDIA B2 80GB HBM3",
        "bench/eachwise_bench": f'while [ "$1" != --csv ]; do shift; done; echo new > "$2"; exit {status}',
    }
    (root / "bench").mkdir()
    for name, script in programs.items():
        (root / name).write_text(f"#!/bin/sh\n{script}\n")
        (root / name).chmod(0o700)
    data = root / "docs/figures/data"
    environment = os.environ | {"PATH": f"{root}:{os.environ['PATH']}"}
    done = tool("measure.py", "--steps", "cpp-arrays", "--build", root, "--into", data, env=environment)
    assert done.returncode == status
    assert (data / "B2/cpp-arrays.csv").read_text() == ("new\n" if status == 0 else CPP.format(2000, 1))
    assert (data / "A1/cpp-arrays.csv").read_text() == CPP.format(1200, 0.6)
