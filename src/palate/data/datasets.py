"""Public data sets, from a local copy or downloaded once from their publishers.

Each has its publisher's terms: research use, and for most of them no redistribution.
"""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from palate.data.ids import Vocabulary
from palate.data.log import Log
from palate.data.read import interpret, read
from palate.errors import InputError, choose

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"
JESTER_URL = "https://eigentaste.berkeley.edu/dataset/archive"
RELEASES = ("100k", "1m", "10m", "20m", "25m", "32m", "latest-small", "latest")
_NOT_RATED = 99

Place = str | os.PathLike[str] | None


def movielens(
    release: str = "100k", path: Place = None, *, cache: Place = None, url: str = MOVIELENS_URL
) -> Log:
    """A MovieLens release with its titles. `path` is its folder or zip, or a folder holding one."""
    release = release.removeprefix("ml-")
    choose(dict.fromkeys(RELEASES), release, "MovieLens release")
    name = f"ml-{release}"
    return read(_local(path, name, f"{name}.zip") if path else _fetch(url, f"{name}.zip", cache))


def jester(path: Place = None, *, cache: Place = None, url: str = JESTER_URL) -> Log:
    """Jester's first data set: 100 jokes rated from -10 to 10, as a zip, an xls or a CSV."""
    names = ("jester/jester-data-1.csv", "jester-data-1.csv", "jester-data-1.xls")
    archive = "jester_dataset_1_1.zip"
    file = _local(path, *names, archive) if path else _fetch(url, archive, cache)
    if not file.is_file():
        raise InputError(f"{file}: holds none of {', '.join(names[1:])} and {archive}")
    data, name = file.read_bytes(), file.name
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(data)) as members:
            name = members.namelist()[0]
            data = members.read(name)
    if name.endswith(".csv"):
        sheet = pl.read_csv(data, has_header=False, infer_schema=False)
    else:
        sheet = pl.read_excel(data, has_header=False)
    # Each row is a user: how many jokes they rated, then a cell a joke.
    grid = sheet.cast(pl.Float64).to_numpy()[:, 1:]
    users, jokes = (rows.astype(np.int32) for rows in np.nonzero(grid != _NOT_RATED))
    user_ids, item_ids = (Vocabulary(range(1, size + 1)) for size in grid.shape)
    return Log(user_ids, item_ids, users, jokes, *interpret(grid[users, jokes], "ratings"))


def _local(path: str | os.PathLike[str], *names: str) -> Path:
    folder = Path(path).expanduser()
    return next((folder / name for name in names if (folder / name).exists()), folder)


def _fetch(url: str, name: str, cache: Place) -> Path:
    import pooch

    folder = Path(cache or os.environ.get("PALATE_CACHE") or pooch.os_cache("palate"))
    try:
        file = Path(pooch.retrieve(f"{url}/{name}", None, name, folder, progressbar=True))
    except OSError as error:
        raise InputError(f"cannot download {url}/{name} ({error}); pass a local path") from None
    if not zipfile.is_zipfile(file):
        file.unlink()
        raise InputError(f"{url}/{name} did not send a zip; try again, or pass a local path")
    return file
