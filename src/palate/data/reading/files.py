"""A path or a frame as a sheet of cells, whatever its format."""

import csv
import gzip
import io
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import polars as pl
from bs4.dammit import UnicodeDammit

from palate.data.reading.delimited import open_delimited
from palate.data.reading.frames import from_frame
from palate.data.reading.json_records import open_json
from palate.data.reading.sheets import IsName, Sheet, headed
from palate.data.reading.table import Table, from_one, numbered, tidy
from palate.errors import InputError

MAX_BYTES = 8 << 30
MAX_EXPANSION = 200
_ASIDE = rb"```|#|//"  # starts a line that was pasted in with JSON
_JSON = re.compile(rb'((?:\s|(?:%b).*\n)*+)(\[\s*)?\{\s*["}]' % _ASIDE)


def read_table(source: Any, is_name: IsName = lambda cell: False) -> Table:
    return headed(open_sheet(source), is_name)


def open_sheet(source: Any) -> Sheet:
    if isinstance(source, str | os.PathLike):
        return parse(read_bytes(source), Path(source).name)
    if isinstance(source, io.IOBase):
        data = source.read()
        return parse(data.encode() if isinstance(data, str) else data, "the file")
    return Sheet.of(from_frame(source))


def read_bytes(source: str | os.PathLike[str]) -> bytes:
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}")
    with path.open("rb") as file:
        return unpack(file, path.name, path.stat().st_size)


def unpack(file: IO[bytes] | gzip.GzipFile, name: str, packed_size: int) -> bytes:
    """Read a stream, through gzip if need be, up to a size that stops a compression bomb."""
    limit = min(MAX_BYTES, max(64 << 20, packed_size * MAX_EXPANSION))
    blocks, size = [], 0
    try:
        if file.read(2) == b"\x1f\x8b":
            file = gzip.GzipFile(fileobj=file)
            file.fileobj.seek(0)  # type: ignore[union-attr]
        else:
            file.seek(0)
        while max(packed_size, size) <= limit and (block := file.read(max(packed_size, 1 << 24))):
            blocks.append(block)
            size += len(block)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: the file is damaged or cut short ({error})") from None
    if max(packed_size, size) > limit:
        raise InputError(f"{name}: holds over {limit >> 20} MiB, the limit for a file of its size")
    return b"".join(blocks)


def decode(data: bytes, name: str) -> str:
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = found.unicode_markup or ""
    if found.original_encoding == "windows-1252":
        # One stray byte in UTF-8 would garble every accent. A few pairs may look like UTF-8 by chance.
        as_utf8 = data.decode(errors="replace")
        strays = as_utf8.count("\ufffd")
        if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) > 1.1 * strays:
            line = as_utf8.count("\n", 0, as_utf8.index("\ufffd")) + 1
            raise InputError(
                f"{name}: line {line} is not UTF-8, as other lines are; mend it, and save as UTF-8"
            )
    return text


def parse(data: bytes, name: str) -> Sheet:
    if data.startswith(b"version https://git-lfs."):
        raise InputError(
            f"{name}: is a Git LFS pointer, and its data was never downloaded; run git lfs pull"
        )
    try:
        if data.startswith(b"PAR1"):
            return Sheet.of(from_frame(pl.read_parquet(data), name))
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _from_archive(data, name)
        data = data if data.isascii() else decode(data, name).encode(errors="replace")
        if b"\0" in data[:4096] or re.match(rb"(?i)\s*<(!doctype|html|\?xml)", data):
            raise InputError(f"{name}: is not a table; save it as CSV, Parquet or xlsx")
        if b"\n" not in data[:65536]:
            data = data.replace(b"\r", b"\n")
        if start := _JSON.match(data):
            data = re.sub(rb"(?m)^(?:%b).*" % _ASIDE, b"", data) if start[1].strip() else data
            return Sheet.of(open_json(data, name))
        return open_delimited(data, name)
    except (pl.exceptions.PolarsError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None


def _from_archive(data: bytes, name: str) -> Sheet:
    import fastexcel

    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
        if sum(member.file_size for member in members) > max(64 << 20, len(data) * MAX_EXPANSION):
            raise InputError(f"{name}: unpacks to over {MAX_EXPANSION} times its size")
        if len(members) == 1 and not members[0].filename.endswith(".zip"):
            return parse(unpack(archive.open(members[0]), name, len(data)), name)
    try:
        book = fastexcel.read_excel(data)
        sheets = [
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in book.sheet_names
        ]
    except fastexcel.FastExcelError:
        raise InputError(f"{name}: is neither a workbook nor a zip of one table") from None
    cells = max(sheets, key=lambda sheet: sheet.height if sheet.width > 1 else 0)
    cells.columns = numbered(cells.width)
    table = Table(tidy(cells), name, from_one(cells.height), has_header=False, from_text=True)
    return Sheet.of(table, is_raw=True)
