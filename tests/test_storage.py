"""Files of arrays: what is written is read back, and nothing else is."""

import errno
import io
import os
import zipfile

import numpy as np
import pytest

from ppl import hardware, storage

ARRAYS = {
    "../a/b": np.arange(6.0).reshape(2, 3).T,
    "header": np.array(["é", "text"]),
    "file": np.array(True),
    "": np.zeros((0, 4), np.int8),
}


@pytest.fixture
def path(tmp_path):
    storage.write(tmp_path / "x", "fit", 2, {"seed": 2**70}, ARRAYS)
    return tmp_path / "x"


def assert_intact(path):
    header, arrays, version = storage.read(path, "fit", 3)
    assert (header, list(arrays), version) == ({"seed": 2**70}, list(ARRAYS), 2)
    for name, x in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], x, strict=True)


def test_arrays_come_back_under_any_names(path):
    assert_intact(path)


def test_no_truncation_or_changed_byte_gives_other_contents(path):
    whole = path.read_bytes()
    for end in range(0, len(whole), 7):
        path.write_bytes(whole[:end])
        with pytest.raises(storage.FileError, match="truncated"):
            storage.read(path, "fit", 2)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert_intact(path)
        except storage.FileError:
            continue


def test_a_foreign_newer_or_oversized_file_is_refused(path, monkeypatch):
    with pytest.raises(storage.FileError, match="holds a fit, not a table"):
        storage.read(path, "table", 2)
    with pytest.raises(storage.FileError, match="version 2, from a newer"):
        storage.read(path, "fit", 1)
    np.savez(other := path.with_name("other.npz"), header=np.array([{}]))
    with pytest.raises(storage.FileError, match="not a ppl fit"):
        storage.read(other, "fit", 2)
    monkeypatch.setattr(hardware, "memory", lambda: 100)
    with pytest.raises(storage.FileError, match="of memory"):
        storage.read(path, "fit", 2)


def test_an_array_larger_than_its_file_is_never_allocated(path):
    claim = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
    np.lib.format.write_array_header_1_0(claim, shape)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.npy", claim.getvalue())
    with pytest.raises(storage.FileError, match="size that it claims"):
        storage.read(path, "fit", 2)


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    with pytest.raises(ValueError, match="pickle"):
        storage.write(path, "fit", 2, {}, {"x": np.array([{}])})

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Could not write .*x: No space"):
        storage.write(path, "fit", 2, {}, {})
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]
