"""The layouts of the MovieLens releases, as a folder or a zip."""

import zipfile
from pathlib import Path
from typing import NamedTuple

from palate.data.attributes import Records
from palate.data.names import is_header
from palate.data.reading.files import decode, parse, unpack
from palate.data.reading.records import from_table
from palate.data.reading.sheets import Sheet, headed

_RATINGS = ("u.data", "ratings.dat", "ratings.csv")
_FILES = (*_RATINGS, "u.item", "u.genre", "u.user", "movies.dat", "users.dat", "movies.csv")


class Release(NamedTuple):
    ratings: Sheet
    items: Records | None
    users: Records | None


def find(path: Path) -> Release | None:
    """The release at a path, or None if the path is some other kind of file."""
    path = path.expanduser()
    if path.is_dir():
        found = [*path.glob("*/*"), *path.glob("*")]
        files = {file.name: file.read_bytes() for file in found if file.name in _FILES}
        if len({file.parent for file in found if file.name in _RATINGS}) != 1:
            return None
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            files = {
                Path(member).name: unpack(archive.open(member), member, path.stat().st_size)
                for member in archive.namelist()
                if Path(member).name in _FILES
            }
    else:
        return None
    name = next((name for name in _RATINGS if name in files), None)
    if name is None:
        return None
    return Release(parse(files[name], name), _items(files), _users(files))


def _rows(files: dict[str, bytes], name: str) -> list[list[str]]:
    separator = "::" if name.endswith(".dat") else "|"
    lines = decode(files[name], name).replace("\r", "").split("\n")
    return [line.split(separator) for line in lines if line.strip()]


def _records(rows: list[list[str]], names: tuple[str, ...]) -> Records:
    ids, *cells = zip(*rows, strict=False)
    table = {name: list(column) for name, column in zip(names, cells, strict=False)}
    return Records([int(id) if id.isdecimal() else id for id in ids], table)


def _items(files: dict[str, bytes]) -> Records | None:
    if "movies.csv" in files:
        items = from_table(headed(parse(files["movies.csv"], "movies.csv"), is_header), "item")
    elif "movies.dat" in files:
        items = _records(_rows(files, "movies.dat"), ("title", "genres"))
        items.cells["genres"] = [genres.split("|") for genres in items.cells["genres"]]
    elif "u.item" in files:
        rows = _rows(files, "u.item")
        items = _records(rows, ("title",))
        if "u.genre" in files:
            names = [row[0] for row in _rows(files, "u.genre")]
            flags = [zip(names, row[5:], strict=False) for row in rows]
            items.cells["genres"] = [[name for name, on in row if on == "1"] for row in flags]
    else:
        return None
    endings = [str(title).strip()[-5:-1] for title in items.cells.get("title", [])]
    if endings:
        items.cells["year"] = [int(year) if year.isdecimal() else None for year in endings]
    return items


def _users(files: dict[str, bytes]) -> Records | None:
    if "u.user" in files:
        users = _records(_rows(files, "u.user"), ("age", "gender", "occupation"))
    elif "users.dat" in files:
        users = _records(_rows(files, "users.dat"), ("gender", "age", "occupation"))
    else:
        return None
    users.cells["age"] = [int(age) for age in users.cells["age"]]
    return users
