"""The cache on disk only ever saves time."""

import resource
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import eachwise as ew
from eachwise import _binding, _paths
from harness import ROOT, counting, needs_nvrtc, python_environment, run


def use_cache(folder):
    _binding.start(_binding.load(), folder)


@pytest.fixture
def cache(tmp_path):
    use_cache(tmp_path)
    yield tmp_path
    use_cache(_paths.cache_folder("kernels"))


def fetch(name="zero_", arch=90):
    """A kernel's cubin, and where it came from. NVRTC does not give the same bytes each time."""
    (only,) = ew.explain(getattr(ew.foreach, name), [torch.ones(3)]).groups[0].passes
    with counting() as counted:
        cubin = _binding.load().compile(only.source, only.kernels[0], arch, False)
    assert cubin.startswith(b"\x7fELF")
    return cubin, {(1, 0): "compiled", (0, 1): "loaded"}[counted.compiles, counted.cache_loads]


@needs_nvrtc
def test_a_kernel_is_compiled_once_for_each_source_and_card(cache):
    cubin, origin = fetch()
    assert (origin, fetch()) == ("compiled", (cubin, "loaded"))
    assert [fetch("neg")[1], fetch(arch=80)[1]] == ["compiled"] * 2
    assert [stat.S_IMODE(entry.stat().st_mode) for entry in cache.iterdir()] == [0o600] * 3


@needs_nvrtc
def test_a_cache_can_be_moved(cache):
    cubin, _ = fetch()
    (entry,) = cache.iterdir()
    assert not any(str(path).encode() in entry.read_bytes() for path in (cache, _paths.native_folder()))
    (cache / "elsewhere").mkdir()
    entry.rename(cache / "elsewhere" / entry.name)
    use_cache(cache / "elsewhere")
    assert fetch() == (cubin, "loaded")


@needs_nvrtc
def test_a_damaged_entry_is_compiled_again(cache):
    fetch()
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    fetch("neg")
    (another,) = set(cache.iterdir()) - {entry}
    flipped = whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:]
    for damaged in (b"", whole[:10], whole[:-1], whole + b"\0", flipped, another.read_bytes()):
        entry.write_bytes(damaged)
        cubin, origin = fetch()
        assert (origin, fetch()) == ("compiled", (cubin, "loaded"))


@needs_nvrtc
def test_a_cache_that_cannot_be_written(cache):
    cubin, _ = fetch()
    (entry,) = cache.iterdir()
    cache.chmod(0o500)
    assert fetch() == (cubin, "loaded")
    assert fetch("neg")[1] == "compiled"
    cache.chmod(0o700)
    # Permissions do not stop root; these do.
    for folder in (None, cache / "missing", entry):
        use_cache(folder)
        assert [fetch()[1], fetch()[1]] == ["compiled"] * 2


@needs_nvrtc
def test_a_full_disk_leaves_no_partial_entry(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fetch("neg")
    before = set(cache.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        assert fetch()[1] == "compiled"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert set(cache.iterdir()) == before
    assert [fetch()[1], fetch()[1]] == ["compiled", "loaded"]


def test_the_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(tmp_path / "cache"))
    folder = _paths.cache_folder("kernels")
    assert (folder, stat.S_IMODE(folder.stat().st_mode)) == (tmp_path / "cache/kernels", 0o700)
    folder.chmod(0o777)
    assert _paths.cache_folder("kernels") is None


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("EACHWISE_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert _paths.cache_folder("kernels") == tmp_path / "eachwise/kernels"


@needs_nvrtc
def test_what_was_used_longest_ago_is_evicted(cache, monkeypatch):
    monkeypatch.setenv("EACHWISE_CACHE_MB", "1")
    use_cache(cache)
    monkeypatch.undo()
    fetch()
    (cache / "loops-old.so").write_bytes(bytes(10**6 - 2 * sum(each.stat().st_size for each in cache.iterdir()) + 4000))
    (cache / "notes.txt").write_bytes(bytes(2 * 10**6))
    assert [fetch()[1], fetch("neg")[1], fetch()[1], fetch("neg")[1]] == ["loaded", "compiled", "loaded", "loaded"]
    assert sorted(each.suffix for each in cache.iterdir()) == [".kernel", ".kernel", ".txt"]


@needs_nvrtc
def test_processes_that_evict_each_other_s_kernels(cache):
    code = "from test_kernel_cache import fetch; print(*(fetch(name)[1] for name in ['neg', 'abs', 'neg', 'abs']))"
    environment = python_environment(EACHWISE_CACHE_DIR=cache, EACHWISE_CACHE_MB=0)
    environment["PYTHONPATH"] += f":{ROOT}/tests/python:{ROOT}/tests/python/gpu"
    (cache / "bindings").symlink_to(_paths.cache_folder("bindings"))
    with ThreadPoolExecutor() as pool:
        printed = list(pool.map(lambda _: run([sys.executable, "-c", code], env=environment), range(2)))
    assert [len(each.split()) for each in printed] == [4, 4]
    assert not list((cache / "kernels").iterdir())


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("EACHWISE_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="EACHWISE_CACHE_MB must be a whole number"):
        _paths.cache_limit()
