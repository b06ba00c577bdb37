"""Model files."""

import numpy as np
import pytest
import safetensors.numpy

import palate
from palate.store import files


def test_bad_files_are_refused(likes, tmp_path, monkeypatch):
    path = tmp_path / "model"
    likes.save(path)
    whole = path.read_bytes()
    foreign = safetensors.numpy.save({"weights": np.ones(3)})
    flipped = whole[:-500] + bytes([whole[-500] ^ 1]) + whole[-499:]
    for data, message in (
        (whole[:-9], "truncated"),
        (b"", "not a Palate"),
        (foreign, "not a Palate"),
        (flipped, "damaged"),
    ):
        path.write_bytes(data)
        with pytest.raises(palate.InputError, match=message):
            palate.load(path)
    with monkeypatch.context() as future:
        future.setattr(files, "VERSION", files.VERSION + 1)
        likes.save(path)
    with pytest.raises(palate.InputError, match="newer"):
        palate.load(path)


def test_a_failed_save_leaves_the_old_file(likes, tmp_path, monkeypatch):
    def half_write(arrays, path, header):
        path.write_bytes(b"half")
        raise OSError("disk full")

    likes.save(tmp_path / "model")
    monkeypatch.setattr(safetensors.numpy, "save_file", half_write)
    with pytest.raises(OSError, match="disk full"):
        likes.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert palate.load(tmp_path / "model").items == likes.items
