import os
import signal
import stat
import subprocess
import sys
import time

import pytest

import nnkit
from nnkit.backends.cache import Cache

PRELUDE = "import os, sys, resource, signal\nfrom nnkit.backends.cache import Cache\ncache = Cache(sys.argv[1], 'k')\n"


def start(code, root):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code, str(root)], stderr=subprocess.PIPE, text=True)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "root", "k")


@pytest.mark.parametrize("key", ["a", "", "../up", "ü\udc80\0", "long" * 10_000], ids=range(5))
def test_any_key_gives_back_what_was_put(cache, key):
    assert cache.get(key) is None
    for data in (b"first", b""):
        cache.put(key, data)
        assert Cache(cache.folder.parent, "k").get(key) == data
    assert Cache(cache.folder.parent, "other").get(key) is None


def test_reading_creates_nothing(cache):
    cache.get("a")
    assert not cache.folder.parent.exists()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: bytes(len(b))])
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(cache, damage):
    cache.put("a", b"payload")
    (path,) = cache.folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("a") is None
    cache.put("a", b"payload")
    assert cache.get("a") == b"payload"


def test_one_entry_cannot_pass_for_another(cache):
    cache.put("a", b"1")
    (first,) = cache.folder.iterdir()
    cache.put("b", b"2")
    (second,) = set(cache.folder.iterdir()) - {first}
    second.replace(first)
    assert cache.get("a") is None


def test_it_is_private_to_its_user(cache, monkeypatch):
    cache.put("a", b"1")
    (path,) = cache.folder.iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (cache.folder.parent, cache.folder, path)] == [0o700, 0o700, 0o600]
    if os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.get("a") is None


def test_it_stays_within_its_limit_and_keeps_what_is_used(tmp_path):
    cache = Cache(tmp_path, "k", limit=1_000_000)
    for number in range(15):
        cache.put(f"old {number}", bytes(50_000))
    (cache.folder / "notes.txt").write_text("not ours")
    for path in cache.folder.iterdir():
        os.utime(path, (time.time() - 86_400,) * 2)
    assert cache.get("old 0")
    for number in range(15):
        cache.put(f"new {number}", bytes(50_000))
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= 1_000_000
    assert all(cache.get(key) for key in ("old 0", "new 0", "new 14"))
    assert (cache.folder / "notes.txt").exists()


def test_four_processes_fill_it_at_once(tmp_path):
    code = """
for turn in range(200):
    key = str(turn % 5)
    cache.put(key, key.encode() * (1000 + os.getpid() % 100_000))
    assert set(cache.get(key)) == {ord(key)}
"""
    for child in [start(code, tmp_path) for _ in range(4)]:
        assert (child.communicate()[1], child.returncode) == ("", 0)
    assert len(list((tmp_path / "k").iterdir())) == 5


FILL = (
    "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\ncache.put('a', bytes(9999))\ncache.put('b', bytes(9999))"
)


def test_a_kill_in_mid_write_leaves_the_old_entry(tmp_path):
    Cache(tmp_path, "k").put("a", b"old")
    fatal = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nsignal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    child = start(fatal + FILL, tmp_path)
    child.communicate()
    assert child.returncode == -signal.SIGXFSZ
    assert Cache(tmp_path, "k").get("a") == b"old"


def test_a_full_disk_gives_one_warning_and_leaves_nothing_behind(tmp_path):
    child = start(FILL, tmp_path)
    assert child.communicate()[1].count("cannot write to the cache") == 1
    assert child.returncode == 0
    assert not list((tmp_path / "k").iterdir())


def test_a_folder_that_cannot_be_made_is_only_a_miss(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file", "k")
    with pytest.warns(nnkit.BackendWarning, match="Set cache_dir"):
        cache.put("a", b"1")
    assert cache.get("a") is None
