"""Titles and descriptions as vectors, by a sentence model that ONNX Runtime runs."""

import functools
import json
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from palate.compute import Array, cores, steps
from palate.data.attributes import Attributes, Records
from palate.data.catalogue import Catalogue
from palate.data.names import is_description, is_title
from palate.errors import InputError, import_extra

# The attribute that holds embeddings is this and a checksum of the model, so that two models' never mix.
EMBEDDING = "(text) "
_WEIGHTS, _TOKENIZER, _POOLING = (
    ("onnx/model.onnx", "model.onnx"),
    "tokenizer.json",
    "1_Pooling/config.json",
)
_MOST_TOKENS, _MOST_CHARACTERS, _BATCH = 256, 2000, 32


def checked_source(source: Any) -> str | None:
    """A folder as its full path, and a model's name as it is."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike) or not str(source).strip():
        raise InputError(f"text must name a sentence model or its folder, not {source!r:.60}")
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else str(source)


class SentenceModel:
    def __init__(self, source: str) -> None:
        onnx, tokenizers, hub = (
            import_extra(name, "text", "a sentence model")
            for name in ("onnxruntime", "tokenizers", "huggingface_hub")
        )
        folder = Path(source) if Path(source).is_dir() else _fetched(hub, source)
        if not _is_whole(folder):
            raise InputError(
                f"text: {source} needs {_TOKENIZER} and ONNX weights, in {' or '.join(_WEIGHTS)}; "
                "Xenova/all-MiniLM-L6-v2 is one that has them"
            )
        weights = next(path for name in _WEIGHTS if (path := folder / name).is_file())
        options = onnx.SessionOptions()
        options.intra_op_num_threads = cores()
        try:
            self._session = onnx.InferenceSession(weights, options, ["CPUExecutionProvider"])
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
            tokenizer.truncation, tokenizer.padding = (
                tokenizers.Truncation(_MOST_TOKENS),
                tokenizers.Padding(),
            )
            self._tokenizer = tokenizer.compile()
        except Exception as error:  # neither library has a narrower class for a bad file
            raise InputError(f"text: cannot open {source}: {error}") from None
        pooling = (
            json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).is_file() else {}
        )
        self._pools_first_token = bool(pooling.get("pooling_mode_cls_token"))
        self.attribute = f"{EMBEDDING}{zlib.crc32(weights.read_bytes()):08x}"

    def embed(self, texts: list[str]) -> Array:
        """A unit vector for each, and NaN for a blank. Texts of like length share a batch."""
        unique, parts = sorted(dict.fromkeys(texts), key=len), []
        for batch in steps("Embedding texts", -(-len(unique) // _BATCH)):
            parts.append(self._pooled(unique[batch * _BATCH : (batch + 1) * _BATCH]))
        vectors, places = np.concatenate(parts), {text: at for at, text in enumerate(unique)}
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) if unique[-1] else np.nan
        vectors[: "" in places] = np.nan
        return vectors[[places[text] for text in texts]]

    def _pooled(self, texts: list[str]) -> Array:
        encodings = self._tokenizer.encode_batch(texts)
        ids, mask = (
            np.array([getattr(one, part) for one in encodings], np.int64)
            for part in ("ids", "attention_mask")
        )
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(
            None, {x.name: inputs[x.name] for x in self._session.get_inputs()}
        )[0]
        if self._pools_first_token:
            return tokens[:, 0]
        return np.einsum("tnd,tn->td", tokens, mask.astype(np.float32))


sentence_model = functools.lru_cache(2)(SentenceModel)


def _is_whole(folder: Path) -> bool:
    return (folder / _TOKENIZER).is_file() and any((folder / name).is_file() for name in _WEIGHTS)


def _fetched(hub: Any, name: str) -> Path:
    """From Hugging Face, unless it is in the cache already."""
    cached = (
        hub.try_to_load_from_cache(name, _TOKENIZER)
        if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
        else None
    )
    if isinstance(cached, str) and _is_whole(Path(cached).parent):
        return Path(cached).parent
    try:
        return Path(hub.snapshot_download(name, allow_patterns=[*_WEIGHTS, _TOKENIZER, _POOLING]))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"text: {name!r} is no folder, and Hugging Face did not give it: {cause}"
        ) from None


def is_embedding(name: str) -> bool:
    return name.startswith(EMBEDDING)


def text_attributes(names: Iterable[str]) -> list[str]:
    """Titles first."""
    return sorted((x for x in names if is_title(x) or is_description(x)), key=is_description)


def embeddings(source: str, table: Records, catalogue: Catalogue | None = None) -> dict[str, Array]:
    """The attribute to add to a table, if it brings any text. What it leaves blank comes from the catalogue."""
    old = catalogue.attributes if catalogue else Attributes()
    given = {old.own_name(name): table.cells[name] for name in text_attributes(table.cells)}
    if not given or not table.ids:
        return {}
    rows = catalogue.ids.find(table.ids).tolist() if catalogue else [-1] * len(table.ids)
    columns = []
    for name in text_attributes({**old.columns, **given}):
        cells, column = given.get(name, [None] * len(rows)), old.columns.get(name)
        columns.append(
            [
                _as_text(cell) or (_as_text(column.cell(row)) if column and row >= 0 else "")
                for cell, row in zip(cells, rows, strict=True)
            ]
        )
    model = sentence_model(source)
    if any(is_embedding(name) and name != model.attribute for name in old.columns):
        raise InputError(
            f"text: {source} is not the model that embedded these items; name that one, or fit afresh"
        )
    texts = [
        ". ".join(filter(None, parts))[:_MOST_CHARACTERS] for parts in zip(*columns, strict=True)
    ]
    return {model.attribute: model.embed(texts)}


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | tuple):
        return " ".join(map(_as_text, cell))
    return "" if cell is None or cell != cell else str(cell).strip()


def _matrix(rows: Any) -> Array:
    """None stands for a blank row."""
    width = max((len(row) for row in rows if row is not None), default=1)
    return np.array([[np.nan] * width if row is None else row for row in rows], np.float32).reshape(
        -1, width
    )


def embedded(source: str | None, table: Records, catalogue: Catalogue | None = None) -> Records:
    """With the embeddings that suit a catalogue: those that it came with if they do, and no others."""
    cells = {name: column for name, column in table.cells.items() if not is_embedding(name)}
    brought = table.cells.keys() - cells.keys()
    wanted = set(filter(is_embedding, catalogue.attributes.columns if catalogue else ()))
    if source and brought and catalogue and wanted <= brought:
        return Records(table.ids, cells | {name: _matrix(table.cells[name]) for name in brought})
    return Records(table.ids, cells | (embeddings(source, table, catalogue) if source else {}))
