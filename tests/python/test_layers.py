"""Each layer includes or imports only the layers above it, and what it alone may use from outside."""

import ast
import re
import sys

import pytest

from harness import ROOT

STANDARD = r"[a-z_]+"
CUDA = r"cuda_\w+\.h|(cuda|cub|thrust)/.*"
TORCH = r"(ATen|c10|torch)/.*"

# From the top: its folder, and the headers from outside the project that it may include.
LAYERS = {
    "include/eachwise/device": "cmath",
    "include/eachwise/plan": rf"{STANDARD}|pthread\.h",
    "include/eachwise": f"{STANDARD}|{CUDA}",
    "src/graph": STANDARD,
    "src": STANDARD,
    "src/gpu": rf"{STANDARD}|dlfcn\.h|unistd\.h",
    "src/cpu": rf"{STANDARD}|dlfcn\.h|emmintrin\.h",
    "src/call": STANDARD,
    "src/torch": f"{STANDARD}|{TORCH}",
}
# The C++ calls need the CUDA toolkit, which the Python package must do without.
CALLS = "include/eachwise"
SEARCHED = [ROOT / "include", ROOT / "src"]


def layer_of(path):
    return max((layer for layer in LAYERS if path.is_relative_to(ROOT / layer)), key=len, default=None)


def forbidden_includes(path, text):
    layer, order = layer_of(path), list(LAYERS)
    allowed = [each for each in order[: order.index(layer)] if each != CALLS] + [layer]
    forbidden = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', text, re.MULTILINE):
        ours = [(folder / name).resolve() for folder in (path.parent, *SEARCHED) if (folder / name).is_file()]
        if not (layer_of(ours[0]) in allowed if ours else re.fullmatch(LAYERS[layer], name)):
            forbidden.append(name)
    return forbidden


def forbidden_imports(text):
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names.append(node.module)
    return [name for name in names if name.partition(".")[0] not in {"torch", *sys.stdlib_module_names}]


@pytest.mark.parametrize("layer", LAYERS)
def test_includes(layer):
    sources = (path for path in (ROOT / layer).rglob("*") if path.suffix in (".hpp", ".cpp", ".cuh", ".cu", ".h"))
    found = {path.name: forbidden_includes(path, path.read_text()) for path in sources if layer_of(path) == layer}
    assert found
    assert {name: includes for name, includes in found.items() if includes} == {}


def test_imports():
    found = {str(path): forbidden_imports(path.read_text()) for path in (ROOT / "python/eachwise").rglob("*.py")}
    assert found
    assert {name: imports for name, imports in found.items() if imports} == {}


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        ("include/eachwise/device", "type_traits"),
        ("include/eachwise/device", "../plan/error.hpp"),
        ("include/eachwise/plan", "cuda_runtime.h"),
        ("include/eachwise/plan", "../eachwise.cuh"),
        ("include/eachwise", "backend.hpp"),
        ("src/graph", "backend.hpp"),
        ("src/gpu", "call/program.hpp"),
        ("src", "eachwise/eachwise.cuh"),
        ("src/gpu", "nvrtc.h"),
        ("src/call", "c10/core/Scalar.h"),
        ("src/torch", "cuda_runtime.h"),
    ],
)
def test_a_wrong_include_is_found(layer, name):
    assert forbidden_includes(ROOT / layer / "new.hpp", f"#pragma once\n#include <{name}>\n") == [name]


def test_a_wrong_import_is_found():
    text = "import os, numpy\nfrom . import foreach\ndef f():\n    from triton.language import load"
    assert forbidden_imports(text) == ["numpy", "triton.language"]
