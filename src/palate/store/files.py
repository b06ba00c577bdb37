"""Model files: a tree of JSON values and arrays in one safetensors file. See docs/formats.md."""

import contextlib
import json
import os
import stat
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from palate.compute import Array
from palate.errors import InputError
from palate.store.upgrades import UPGRADES

VERSION = 2
_LONGEST_HEADER = 16 << 20


def writable(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"{path}: is not a file in a folder that exists")
    return target


def existing(path: str | os.PathLike[str]) -> Path:
    if not (found := Path(path).expanduser()).is_file():
        raise InputError(f"{found}: no such file")
    return found


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path whose file, once it is whole and on disk, takes `path`'s place."""
    target = writable(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")
    try:
        # A new file's mode follows the umask, whatever its writer would give it.
        scratch.touch(0o600 if target.exists() else 0o666)
        wanted = (target if target.exists() else scratch).stat()
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if os.name == "posix":
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(scratch, wanted.st_uid, wanted.st_gid)
        scratch.chmod(stat.S_IMODE(wanted.st_mode))
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _checksum(arrays: dict[str, Array]) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, zlib.crc32(str(arrays[name].shape).encode(), total))
    return str(total)


def _set_aside(state: dict[str, Any]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        is_repeat = value.strides == (0,) and len(value) > 1
        arrays[name] = np.require(value[:1] if is_repeat else value, requirements="C")
        return {"$array": name, "$repeat": len(value)} if is_repeat else {"$array": name}

    tree = json.dumps(state, default=set_aside, separators=(",", ":")).encode()
    arrays["tree"] = np.frombuffer(tree, np.uint8)
    return arrays


def _pack(state: dict[str, Any]) -> tuple[dict[str, Array], dict[str, str]]:
    arrays = _set_aside(state)
    return arrays, {"format": "palate", "version": str(VERSION), "crc32": _checksum(arrays)}


def copied(state: dict[str, Any]) -> dict[str, Any]:
    """The state as it would be after saving and loading, sharing nothing with the original."""
    return _unpack({name: array.copy() for name, array in _set_aside(state).items()})


def write(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    arrays, header = _pack(state)
    with replacing(path) as scratch:
        try:
            safetensors.numpy.save_file(arrays, scratch, header)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def to_bytes(state: dict[str, Any]) -> bytes:
    return safetensors.numpy.save(*_pack(state))


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    return from_bytes(existing(path).read_bytes(), str(path))


def checksum_of(path: str | os.PathLike[str]) -> str:
    """As its header has it, without reading the rest."""
    with existing(path).open("rb") as file:
        return header_of(file.read(_LONGEST_HEADER)).get("crc32", "")


def header_of(data: bytes) -> dict[str, str]:
    """safetensors starts with the length of its JSON header, and then that header."""
    try:
        return dict(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"])
    except ValueError, KeyError, TypeError, RecursionError:
        return {}


def from_bytes(data: bytes, name: str) -> dict[str, Any]:
    header = header_of(data)
    if data.startswith(b"SQLite format"):
        raise InputError(
            f"{name}: is a store; `palate export {name} -o FILE.palate` writes its model"
        )
    if header.get("format") != "palate" or not str(header.get("version")).isdecimal():
        raise InputError(f"{name}: is not a Palate model file, or is truncated")
    if int(header["version"]) > VERSION:
        raise InputError(
            f"{name}: was saved by a newer Palate (format {header['version']}, and this one reads "
            f"up to {VERSION}); upgrade Palate to open it"
        )
    try:
        arrays = {
            key: np.require(array, requirements=["A", "W"])
            for key, array in safetensors.numpy.load(data).items()
        }
    except safetensors.SafetensorError:
        raise InputError(f"{name}: is truncated; restore it from a backup") from None
    if header.get("crc32") != _checksum(arrays):
        raise InputError(f"{name}: is damaged (its checksum is wrong); restore it from a backup")
    state = _unpack(arrays)
    for version in range(max(int(header["version"]), 1), VERSION):
        UPGRADES[version](state)
    return state


def _unpack(arrays: dict[str, Array]) -> dict[str, Any]:
    def put_back(node: dict[str, Any]) -> Any:
        if node.keys() == {"$array", "$repeat"}:
            return np.broadcast_to(arrays[node["$array"]], node["$repeat"])
        return arrays[node["$array"]] if node.keys() == {"$array"} else node

    return json.loads(arrays["tree"].tobytes(), object_hook=put_back)
