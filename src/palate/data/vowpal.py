"""Vowpal Wabbit's contextual bandit logs: `--cb`, `--cb_adf` and DSJSON."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from palate.data.ids import Id
from palate.errors import InputError


class Example(NamedTuple):
    context: dict[str, Any]
    arm: Id
    cost: float
    probability: float
    offered: dict[Id, Any] | None


def recognises(start: str) -> bool:
    first = start.lstrip().partition("\n")[0]
    if first.startswith("{"):
        return '"_label_cost"' in start or '"_multi"' in first
    return bool(re.match(r"(shared\s*|(\d+ )*\d+:[-+.\deE]+(:\S*)?\s[^|,]*)?\|", first))


def examples(text: str, name: str) -> list[Example]:
    """Lines with no label are predictions, and are passed over."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    filled = [(number, line) for number, line in lines if line]
    blocks = [
        list(block)
        for is_filled, block in itertools.groupby(lines, lambda pair: bool(pair[1]))
        if is_filled
    ]
    # An example of several lines has one label, and either a shared line or arms with none.
    labels = sum(":" in line.partition("|")[0] for _, line in filled)
    if filled[0][1].startswith("{"):
        parse, blocks = _decision_service, [[pair] for pair in filled]
    elif filled[0][1].startswith("shared") or labels <= len(blocks) < len(filled):
        parse = _several_lines
    else:
        parse, blocks = _one_line, [[pair] for pair in filled]
    found = []
    for block in blocks:
        try:
            for example in parse([line for _, line in block]):
                if not (0 < example.probability <= 1 and math.isfinite(example.cost)):
                    raise ValueError(
                        f"the probability is {example.probability} and the cost {example.cost}"
                    )
                found.append(example)
        except (
            ValueError,
            KeyError,
            IndexError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            raise InputError(
                f"{name}: line {block[0][0]}: needs a finite cost, a propensity above 0 and at most 1, "
                f"and well-formed features ({str(error)[:100]})"
            ) from None
    if not found:
        raise InputError(f"{name}: there are no labelled examples")
    return found


def _features(line: str) -> dict[str, float]:
    """Each is named "namespace^feature", or just "feature" in the default namespace."""
    features: dict[str, float] = {}
    for part in line.split("|")[1:]:
        head, *tokens = re.split(r"\s+", part.rstrip())
        space, _, weight = head.partition(":")
        for token in tokens:
            name, _, value = token.partition(":")
            name = f"{space}^{name}" if space else name
            try:
                features[name] = features.get(name, 0.0) + float(weight or 1) * float(value or 1)
            except ValueError:
                features[f"{name}={value}"] = 1.0
    return features


def _label(line: str) -> tuple[str, float, float] | None:
    label = next((token for token in line.partition("|")[0].split() if ":" in token), None)
    if label is None:
        return None
    action, cost, probability = label.split(":")
    return action, float(cost), float(probability)


def _one_line(lines: list[str]) -> Iterator[Example]:
    if label := _label(lines[0]):
        yield Example(_features(lines[0]), int(label[0]), label[1], label[2], None)


def _several_lines(lines: list[str]) -> Iterator[Example]:
    """An arm's id is its line, from the first bar on."""
    shared = _features(lines.pop(0)) if lines[0].startswith("shared") else {}
    names = [" ".join(line[line.index("|") :].split())[:1000] for line in lines]
    offered: dict[Id, Any] = dict(zip(names, map(_features, lines), strict=True))
    for name, line in zip(names, lines, strict=True):
        if label := _label(line):
            yield Example(shared, name, label[1], label[2], offered)


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _public(part) for name, part in value.items() if not name.startswith("_")}
    return value


def _decision_service(lines: list[str]) -> Iterator[Example]:
    """An arm's id is its `_tag`, or else its features as JSON."""
    record = json.loads(lines[0])
    if record.get("_skipLearn") or "_label_cost" not in record:
        return
    actions = record["c"]["_multi"]
    names = [
        str(action.get("_tag") or json.dumps(_public(action), sort_keys=True))[:1000]
        for action in actions
    ]
    index = record["_labelIndex"] if "_labelIndex" in record else record["_label_Action"] - 1
    if index < 0:
        raise IndexError("the label's index is negative")
    offered: dict[Id, Any] = dict(zip(names, map(_public, actions), strict=True))
    yield Example(
        _public(record["c"]),
        names[index],
        float(record["_label_cost"]),
        float(record["_label_probability"]),
        offered,
    )
