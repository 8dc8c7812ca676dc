"""Building and caching the binding. A script stands in for the compiler, so that no test waits for a real one."""

import shutil

import pytest
import torch

from eachwise import _build

COMPILER = """#!/bin/sh
[ "$1" = --version ] && exit
cat > /dev/null < "$([ "$1" = -shared ] && echo /dev/null || echo /dev/stdin)"
[ -n "$REFUSE" ] && echo "$REFUSE" >&2 && exit 1
for output; do :; done
echo binding > "$output"
[ "$1" != -shared ] || echo linked >> "$(dirname "$0")/links"
"""


@pytest.fixture
def links(tmp_path, monkeypatch):
    """Counts the builds."""
    (tmp_path / "c++").write_text(COMPILER)
    (tmp_path / "c++").chmod(0o700)
    (tmp_path / "links").touch()
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: len((tmp_path / "links").read_text().splitlines())


def binding():
    with _build.binding_file() as path:
        assert path.read_text() == "binding\n"
        return path


def test_it_is_built_once_and_says_so(links, capsys):
    first = binding()
    assert "building the binding" in capsys.readouterr().err
    assert (binding(), links(), capsys.readouterr().err) == (first, 1, "")
    assert torch.__version__ in first.name


@pytest.mark.parametrize("damaged", ["", "bind", "bending\n"])
def test_a_damaged_file_is_built_again(damaged, links):
    binding().write_text(damaged)
    assert binding() == binding()
    assert links() == 2


def test_without_a_usable_cache_it_is_built_each_time(links, tmp_path, monkeypatch):
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(tmp_path / "links" / "cache"))
    assert not binding().exists()
    assert not binding().exists()
    assert links() == 2


def test_a_full_cache_keeps_no_partial_file(links, tmp_path, monkeypatch):
    def run_out_of_space(source, target):
        target.write_text("bind")
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", run_out_of_space)
    binding()
    assert [path.name for path in (tmp_path / "cache/bindings").iterdir()] == ["lock"]


def test_the_key_follows_the_sources_and_not_their_place(tmp_path, monkeypatch):
    key = _build.cache_key()
    copy = shutil.copytree(_build.sources(), tmp_path / "copy")
    monkeypatch.setattr(_build, "sources", lambda: copy)
    assert _build.cache_key() == key
    (tmp_path / "copy/torch/call.hpp").write_text("")
    assert _build.cache_key() != key


def test_a_failed_build_shows_the_compilers_words(links, monkeypatch):
    monkeypatch.setenv("REFUSE", "unrecognized option -std=c++20")
    with pytest.raises(RuntimeError, match=r"(?s)needs a C\+\+20 compiler.*unrecognized option"):
        binding()
    monkeypatch.delenv("REFUSE")
    binding()
    assert links() == 1


def test_the_headers_of_condas_torch_are_found(tmp_path, monkeypatch):
    package = tmp_path / "lib/python3/site-packages/torch"
    (package / "lib").mkdir(parents=True)
    (package / "lib/libc10.so").symlink_to("../../../../libc10.so")
    monkeypatch.setattr(_build, "TORCH", package)
    assert {f"-isystem{tmp_path}/include", f"-isystem{package}/include"} <= set(_build.compile_flags())
