"""Zeroing the unused middle of SQLite's pages.

`secure_delete` zeroes a deleted row. But when SQLite rebuilds a page, it leaves old copies of rows
between the page's index and its cells, where no statement reaches them: a few ids in a hundred
would outlive an erasure. The layouts are those of https://sqlite.org/fileformat2.html.
"""

import mmap
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np

from palate.compute import Array, kernel

_LOG_HEADER, _FRAME_HEADER = 32, 24  # bytes
_INTERIORS, _LEAVES = (2, 5), (10, 13)  # the first byte of a b-tree's page
_MOST_PAGES = 2 << 24  # from here, other pages could start with those bytes too
# Closing any descriptor of a file drops the process's locks on it, SQLite's included.
_UNTRACKED = {"trackfd": False} if os.name == "posix" else {}


def pages_in_log(log: Path, frames: int, page_size: int) -> Array:
    """The numbers of the pages that a write-ahead log has."""
    shape = frames, (_FRAME_HEADER + page_size) // 4
    return np.unique(np.memmap(log, ">u4", "r", _LOG_HEADER, shape)[:, 0]).astype(np.int64)


def wipe(database: BinaryIO, page_size: int, numbers: Array | None) -> None:
    """In some pages, or all. The caller has the write lock, and has checkpointed the whole log."""
    mapped = mmap.mmap(database.fileno(), 0, access=mmap.ACCESS_READ, **_UNTRACKED)
    pages = np.frombuffer(mapped, np.uint8).reshape(-1, page_size)
    if len(pages) >= _MOST_PAGES:
        return
    # The first page has only the schema.
    rows = np.arange(1, len(pages)) if numbers is None else numbers[numbers > 1] - 1
    if stale := _stale_gaps(pages, rows[rows < len(pages)]).tolist():
        for row, start, stop in stale:
            database.seek(row * page_size + start)
            database.write(bytes(stop - start))
        os.fsync(database.fileno())


@kernel
def _stale_gaps(pages: Array, rows: Array) -> Array:
    """The page, start and end of each gap that is not all zeros."""
    gaps, found = np.empty((len(rows), 3), np.int64), 0
    for row in rows:
        page = pages[row]
        if page[0] in _INTERIORS or page[0] in _LEAVES:
            start = (8 if page[0] in _LEAVES else 12) + 2 * (256 * page[3] + page[4])
            stop = 256 * page[5] + page[6]
            for byte in page[start:stop]:
                if byte:
                    gaps[found, 0], gaps[found, 1], gaps[found, 2] = row, start, stop
                    found += 1
                    break
    return gaps[:found]
