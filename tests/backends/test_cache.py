import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphc.backends import cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(root):
    return [path for path in root.rglob("*") if path.is_file()]


def test_an_entry_is_found_by_its_own_key_alone():
    entries = {"avx2 ../a": b"one", "avx512 ../a": b"two", "\0\ud800": b""}
    for key, data in entries.items():
        assert cache.get(key) is None
        cache.put(key, data)
    assert {key: cache.get(key) for key in entries} == entries


def test_an_empty_setting_turns_the_cache_off(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)
    cache.put("key", b"code")
    assert cache.get("key") is None
    assert not files(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"!", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(root, damage):
    cache.put("key", b"code")
    (entry,) = files(root)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert cache.get("key") == b"code"


def test_an_entry_under_another_name_is_a_miss(root):
    cache.put("a", b"first")
    cache.put("b", b"second")
    one, other = files(root)
    contents = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(contents)
    assert cache.get("a") is cache.get("b") is None


def test_edited_generators_never_meet_old_code(tmp_path, monkeypatch):
    copy = tmp_path / "package" / "backends"
    shutil.copytree(Path(cache.__file__).parent, copy)
    monkeypatch.setattr(cache, "_SOURCES", cache._fingerprint(copy.parent))
    cache.put("key", b"code")
    assert cache.get("key") == b"code"
    (copy / "native" / "jit.py").write_text("edited")
    monkeypatch.setattr(cache, "_SOURCES", cache._fingerprint(copy.parent))
    assert cache.get("key") is None


def test_a_package_whose_sources_cannot_be_read_keeps_nothing(root, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SOURCES", cache._fingerprint(tmp_path / "old.zip" / "graphc"))
    cache.put("key", b"code")
    assert cache.get("key") is None
    assert not files(root)


def test_readers_never_see_a_mixture_of_writers(root):
    versions = [bytes([k]) * 100_000 for k in range(6)]

    def write_and_read(data):
        cache.put("key", data)
        return cache.get("key")

    with ThreadPoolExecutor(6) as writers:
        assert set(writers.map(write_and_read, versions * 20)) <= set(versions)
    assert len(files(root)) == 1


def test_what_a_killed_writer_left_is_ignored_and_later_removed(root, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(Path, "replace", lambda *_: None)
        killed.setattr(Path, "unlink", lambda *_, **__: None)
        cache.put("key", b"lost")
    (left,) = files(root)
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert left.exists(), "a recent file may be a live writer's"
    os.utime(left, (0, 0))
    cache.put("key", b"code")
    assert not left.exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("step", ["mkdir", "open", "replace"])
def test_a_full_or_read_only_disk_keeps_what_it_had(root, monkeypatch, code, step):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    cache.put("old", b"code")
    # One key in 256 shares the old one's folder, and so needs no new one.
    new = next(key for key in "abcdefgh" if not cache._path(key).parent.exists())
    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        patch.setattr(os, "utime", fail)
        cache.put(new, b"code")
        assert (cache.get("old"), cache.get(new)) == (b"code", None)
    assert len(files(root)) == 1


def test_a_file_in_place_of_the_folder_is_left_alone(root):
    root.write_text("mine")
    cache.put("key", b"code")
    assert cache.get("key") is None
    assert root.read_text() == "mine"


@posix_only
def test_only_the_user_can_read_the_cache(root):
    cache.put("key", b"code")
    assert {stat.S_IMODE(p.stat().st_mode) for p in [root, *root.rglob("*")]} == {0o700, 0o600}


@posix_only
def test_code_that_others_could_have_written_is_not_used(root, monkeypatch):
    cache.put("key", b"code")
    (entry,) = files(root)
    for path in (entry, entry.parent):
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWOTH)
        assert cache.get("key") is None
        path.chmod(mode)
    assert cache.get("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.get("key") is None


def test_the_size_is_bounded_and_entries_in_use_stay(root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 50_000)
    monkeypatch.setattr(cache, "_FOLDER_DIGITS", 0)
    for k in range(20):
        cache.put(str(k), bytes(9000))
        for path in files(root):
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.get("0") is not None
    cache.put("huge", bytes(60_000))
    assert sum(path.stat().st_size for path in files(root)) <= 50_000
    assert [k for k in range(20) if cache.get(str(k))] == [0, 16, 17, 18, 19]


@pytest.mark.skipif(os.name != "posix", reason="needs the password database")
def test_a_user_without_a_home_has_no_cache(monkeypatch):
    for name in ("GRAPHC_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cache.directory() is None
