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
from palate.data.reading.logs import interpret, read
from palate.errors import InputError, choose

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"
JESTER_URL = "https://eigentaste.berkeley.edu/dataset/archive"
# Each release's file of ratings, and its rows. The latest two change.
RELEASES = {
    "100k": ("u.data", 100_000),
    "1m": ("ratings.dat", 1_000_209),
    "10m": ("ratings.dat", 10_000_054),
    "20m": ("ratings.csv", 20_000_263),
    "25m": ("ratings.csv", 25_000_095),
    "32m": ("ratings.csv", 32_000_204),
    "latest-small": ("ratings.csv", None),
    "latest": ("ratings.csv", None),
}
_FOLDERS = {f"ml-{release}": release for release in RELEASES} | {"ml-10m100k": "10m"}
_NOT_RATED = 99

type Place = str | os.PathLike[str] | None


def movielens(
    release: str = "100k", path: Place = None, *, cache: Place = None, url: str = MOVIELENS_URL
) -> Log:
    """A MovieLens release with its titles. `path` is its folder or zip, or a folder holding one."""
    release = release.removeprefix("ml-")
    choose(RELEASES, release, "MovieLens release")
    if not path:
        return read(_fetch(url, f"ml-{release}.zip", cache))
    place = Path(path).expanduser()
    near = sorted(place.glob("*"), key=Path.is_file) if place.is_dir() else []
    place = next((inside for inside in near if _release_named(inside) == release), place)
    if (other := _other_release(place, release)) is not None:
        raise InputError(f"{place}: is not ml-{release}: it holds {other}")
    log = read(place)
    for other, (_, rows) in RELEASES.items():
        if rows == len(log) and other != release:
            raise InputError(f"{place}: is not ml-{release}: it holds ml-{other}")
    return log


def _release_named(path: Path) -> str | None:
    return _FOLDERS.get(path.name.lower().removesuffix(".zip"))


def _other_release(place: Path, release: str) -> str | None:
    """What a folder or a zip holds, if its names show that it is not this release."""
    if zipfile.is_zipfile(place):
        with zipfile.ZipFile(place) as archive:
            files = list(map(Path, archive.namelist()))
    else:
        files = [*place.glob("*"), *place.glob("*/*")] or [place]
    named = {_release_named(part) for part in (place, *(file.parent for file in files))} - {None}
    if named - {release}:
        return " and ".join(f"ml-{name}" for name in sorted(map(str, named - {release})))
    names = {file.name for file in files}
    if place.exists() and RELEASES[release][0] not in names:
        return f"no {RELEASES[release][0]}"
    return "ml-1m" if "users.dat" in names and release != "1m" else None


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
