"""What a cell means, alike in logs, item tables and decision logs: a blank, a number or an id."""

import numpy as np
import polars as pl

from palate.compute import Array, kernel
from palate.data.attributes import TRUTH
from palate.data.ids import MAX_ID_LENGTH, Vocabulary, plain
from palate.data.reading.table import Table

_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # a spreadsheet's
BLANKS = ["(not set)", "(none)", "<NA>", "\\N", *_ERRORS]
# These are blanks among numbers. Among words, NA may be Namibia.
_NO_NUMBER = ["NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "?", "-", "–", "—"]
_OPINIONS = {
    **dict.fromkeys(("like", "liked", "up", "thumbs up", "thumbs_up", "positive"), 1.0),
    **dict.fromkeys(("dislike", "disliked", "down", "thumbs down", "thumbs_down", "negative"), 0.0),
}
_LABEL = rf"(?i)^0\d\d|^(f|t|{'|'.join(_OPINIONS)})$"  # as a feature, though it could be a number
_MONEY = r"[$€£¥₹]\s?|\s[$€£¥₹]"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,500 and 1.500
# A number that can be read with this decimal mark.
_WITH_MARK = {
    mark: rf"^[-+]?((\d*|[1-9]\d{{0,2}}({other}\d{{2,3}})*{other}\d{{3}})\{mark}\d+(e[-+]?\d+)?"
    rf"|[1-9]\d{{0,2}}({other}\d{{2,3}})*{other}\d{{3}})$"
    for mark, other in ((".", ","), (",", r"\."))
}


def blanked(column: pl.Series, is_numeric: bool = False) -> pl.Series:
    """With null for every way of writing a blank."""
    if column.dtype != pl.String:
        return column.fill_nan(None) if column.dtype.is_float() else column
    if not (marked := column.is_in([*BLANKS, *_NO_NUMBER]).fill_null(False)).any():
        return column
    rest = column.filter(~marked).drop_nulls().unique()
    is_numeric = is_numeric or (len(rest) > 0 and not try_numbers(rest).has_nulls())
    return column.set(marked if is_numeric else column.is_in(BLANKS).fill_null(False), None)


def present(column: pl.Series) -> pl.Series:
    return blanked(column).is_not_null()


def example(column: pl.Series) -> str:
    filled = blanked(column.drop_nulls().head(1000)).drop_nulls()
    return str(filled[0])[:60] if len(filled) else ""


def decimal_mark(texts: pl.Series) -> str | None:
    """The mark that some cells can only be read with, if they agree."""
    plain = texts.filter(~texts.str.contains(_EITHER))
    marks = [mark for mark, pattern in _WITH_MARK.items() if plain.str.contains(pattern).any()]
    return marks[0] if len(marks) == 1 else None


def try_numbers(column: pl.Series, point: str | None = ".") -> pl.Series:
    """Numbers, with null for a cell that is none. They may be like 1,500, 4,5, $3, 12% or yes."""
    if column.dtype != pl.String:
        usable = column.dtype.is_numeric() or column.dtype == pl.Boolean
        return column.cast(pl.Float64) if usable else column.clear(len(column)).cast(pl.Float64)
    if point == ".":
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers
    distinct = column.drop_nulls().unique()
    spelled = _spelled_numbers(distinct, point)
    return column.replace_strict(distinct, spelled, return_dtype=pl.Float64).cast(pl.Float64)


def _spelled_numbers(texts: pl.Series, point: str | None) -> pl.Series:
    texts = texts.str.normalize("NFKC").str.to_lowercase()
    bare = texts.str.replace("−", "-").str.replace(_MONEY, "").str.replace(r"\s?%$", "")
    spaced = bare.str.contains(r"^[-+]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?$")
    bare = bare.str.replace_all(r"[\s'’]", "").zip_with(spaced, bare)
    point = decimal_mark(bare) or ("." if texts.str.contains("[$£]").any() else point)
    if point is None and bare.str.contains(r"^[-+]?\d([.,]|$)").all():
        bare, point = bare.str.replace(",", "."), "."  # beside 5, 4.125 is no 4125
    cell = pl.col("cell")
    by_point, by_comma = cell.str.replace_all(",", ""), cell.str.replace_all(r"\.", "")
    by_comma = by_comma.str.replace(",", ".")
    either = {".": by_point, ",": by_comma, None: by_point.str.replace(r"\.", "")}[point]
    plain = (
        pl.when(cell.str.contains(_EITHER))
        .then(either)
        .when(cell.str.contains(_WITH_MARK["."]))
        .then(by_point)
        .when(cell.str.contains(_WITH_MARK[","]))
        .then(by_comma)
        .otherwise(cell)
    )
    numbers = bare.to_frame("cell").select(plain.cast(pl.Float64, strict=False)).to_series()
    truth = texts.replace_strict(TRUTH | _OPINIONS, default=None, return_dtype=pl.Float64)
    return (numbers / 100).zip_with(texts.str.ends_with("%"), numbers).fill_null(truth)


def numbers(table: Table, name: str) -> Array:
    column = table.frame[name]
    values = try_numbers(column, table.point)
    table.refuse(values.is_null(), column, "is not a number")
    table.refuse(~values.is_finite(), column, "is not a finite number; fix or drop the row")
    return values.to_numpy()


def feature(table: Table, name: str) -> pl.Series:
    """Numbers, if all its cells are and none is a label such as 007; or else the cells."""
    column = blanked(table.frame[name])
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return column
    values = try_numbers(column, table.point)
    is_code = column.dtype == pl.String and column.str.contains(_LABEL).any()
    if values.null_count() == column.null_count() and not is_code:
        return values
    return as_typed(column) if table.from_text and column.dtype == pl.String else column


def as_typed(texts: pl.Series) -> pl.Series:
    """With ordinary spaces, and one spelling for those that only Unicode tells apart."""
    if texts.str.len_bytes().sum() == texts.str.len_chars().sum():
        return texts
    texts = texts.str.replace_all(r"[\x{a0}\x{202f}]", " ")
    plain = texts.str.normalize("NFKC")
    return plain.zip_with(plain.is_in(texts.implode()), texts)


def as_text(ids: pl.Series) -> pl.Series:
    is_fraction = ids.dtype.is_float() or ids.dtype.is_decimal()
    return (ids.cast(pl.Int128, strict=False) if is_fraction else ids).cast(pl.String)


def factorised(column: pl.Series) -> tuple[pl.Series, Array]:
    """Its distinct cells in order of appearance, and each row's place among them."""
    keys = column
    if column.dtype == pl.String:
        keys = column.cast(pl.Categorical(pl.Categories.random())).to_physical()
    low, high = keys.min(), keys.max()
    if keys.has_nulls() or not len(keys) or not 0 <= low <= high < 8 * len(keys) + 10**6:  # type: ignore[operator]
        distinct = column.unique(maintain_order=True)
        places = column.replace_strict(distinct, np.arange(len(distinct), dtype=np.int32))
        return distinct, places.cast(pl.Int32).to_numpy()
    rows = np.empty(len(keys), np.int32)
    firsts = _number(keys.cast(pl.Int64).to_numpy(), np.zeros(high + 1, np.int32), rows)  # type: ignore[operator,arg-type]
    return column.gather(firsts), rows


@kernel
def _number(keys: Array, seen: Array, rows: Array) -> Array:
    firsts, count = np.empty(min(len(keys), len(seen)), np.int64), 0
    for at, key in enumerate(keys):
        if not seen[key]:
            firsts[count] = at
            seen[key] = count = count + 1
        rows[at] = seen[key] - 1
    return firsts[:count]


def ids(table: Table, name: str) -> tuple[Vocabulary, Array]:
    """A column's distinct ids in order of appearance, and each row's place among them."""
    column = table.frame[name]
    if column.dtype.is_float() or column.dtype.is_decimal():
        exact = (column == column.round()) & (column.dtype.is_decimal() or column.abs() <= 2**53)
        table.refuse(~exact, column, "is not an exact id; read the column as text")
        column = column.cast(pl.Int128 if column.dtype.is_decimal() else pl.Int64)
    if not column.dtype.is_integer() and column.dtype != pl.String:
        table.fail(f"column {name!r} holds {column.dtype}, but ids are text or whole numbers")
    distinct, rows = factorised(column)
    if column.dtype != pl.String:
        return Vocabulary(distinct.to_list()), rows
    if (distinct.str.len_chars() > MAX_ID_LENGTH).any():
        too_long = column.str.len_chars() > MAX_ID_LENGTH
        table.refuse(too_long, column, f"is an id of over {MAX_ID_LENGTH} characters")
    if name in table.originals:
        return Vocabulary(plain(table.originals[name][text]) for text in distinct), rows
    if not table.from_text:
        return Vocabulary(distinct.to_list()), rows
    rounded = r"^[1-9]([.,][0-9]+)?E\+[0-9]{2}$"
    if distinct.str.contains(rounded).any():
        problem = "is an id that a spreadsheet has rounded; export the column as text"
        table.refuse(column.str.contains(rounded), column, problem)
    if not (typed := as_typed(distinct)).equals(distinct):
        distinct, places = factorised(typed)
        rows = places[rows]
    if distinct.str.contains(r"^(0|[1-9][0-9]{0,14})\.0$").all():
        # pandas writes a column of whole numbers so when any is missing.
        distinct = distinct.str.strip_suffix(".0")
    is_plain = distinct.str.contains(r"^(0|-?[1-9][0-9]*)$").all()
    return Vocabulary(map(int, distinct.to_list()) if is_plain else distinct.to_list()), rows
