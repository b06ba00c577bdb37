"""Vowpal Wabbit's contextual bandit logs: `--cb`, `--cb_adf`, `--json` and DSJSON."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from palate.data.ids import MAX_ID_LENGTH, Id
from palate.errors import InputError

_COST = r"\d+(:[-+.\deE]+){0,2}"
_TEXT = re.compile(rf"shared\b[^|,]*\||\||{_COST}( {_COST})*\s[^|,]*\||\d+(:[-+.\deE]+){{2}}\|")
_JSON = re.compile(r'"(_label_[cC]ost|_multi|_label)"\s*:')
type Block = list[tuple[int, str]]  # an example's lines, with their numbers


class Example(NamedTuple):
    context: dict[str, Any]
    arm: Id
    cost: float
    probability: float
    offered: dict[Id, Any] | None
    weight: float = 1.0  # how many decisions it stands for


def recognises(start: str) -> bool:
    first = start.lstrip().partition("\n")[0]
    return bool(_JSON.search(start) if first.startswith(("{", "[")) else _TEXT.match(first))


def examples(text: str, name: str) -> list[Example]:
    """Lines with no label are predictions or checkpoints, and are passed over."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    parse: Callable[[list[str]], Iterator[Example]] = _from_json
    blocks = [[pair] for pair in lines if pair[1]]
    if not text.lstrip().startswith(("{", "[")):
        parse = _one_line
        if _are_examples(grouped := _grouped(lines)):
            parse, blocks = _several_lines, grouped
    found = []
    for block in blocks:
        try:
            for example in parse([line for _, line in block]):
                if not (0 < example.probability <= 1 and math.isfinite(example.cost)):
                    raise ValueError(
                        f"the probability is {example.probability} and the cost {example.cost}"
                    )
                found.append(example)
        except json.JSONDecodeError:
            raise InputError(f"{name}: line {block[0][0]}: is not one whole JSON object") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{name}: line {block[0][0]}: needs one finite cost, a propensity above 0 and at "
                f"most 1, and well-formed features ({str(error)[:100]})"
            ) from None
    if not found:
        raise InputError(f"{name}: there are no labelled examples, one to a line or a block")
    return found


def _is_shared(line: str) -> bool:
    return bool(re.match(r"shared\b", line))


def _grouped(lines: Block) -> list[Block]:
    """A blank line ends a block, and a shared line starts one."""
    blocks: list[Block] = [[]]
    for number, line in lines:
        if not line or _is_shared(line):
            blocks.append([])
        if line:
            blocks[-1].append((number, line))
    return list(filter(None, blocks))


def _are_examples(blocks: list[Block]) -> bool:
    """Whether each block is one example with a line an arm. Its label's number is then fixed, or its line's."""
    if any(_is_shared(block[0][1]) for block in blocks):
        return True
    labels = [
        [(line.partition(":")[0], at) for at, (_, line) in enumerate(block, 1) if _has_cost(line)]
        for block in blocks
    ]
    flat = [label for own in labels for label in own]
    if len(flat) == sum(map(len, blocks)):
        return False
    actions = {action for action, _ in flat}
    steps = {at - int(action) if action.isdecimal() else -1 for action, at in flat}
    return actions <= {"0"} or (
        len(blocks) > 1
        and all(len(own) <= 1 < len(block) for own, block in zip(labels, blocks, strict=True))
        and (len(actions) == 1 or steps in ({0}, {1}))
    )


def _has_cost(line: str) -> bool:
    return ":" in line.partition("|")[0]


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


def _actions(line: str) -> list[list[str]]:
    """Each action before the bar, with its cost and probability if it has them."""
    start = line.partition("|")[0]
    tokens = start.split()
    # A word that touches the bar is a tag, but a whole label there is meant as one.
    if tokens and not start[-1].isspace() and not re.fullmatch(r"\d+:\S+:\S+", tokens[-1]):
        tokens.pop()
    return [token.split(":") for token in tokens if not token.startswith("'")]


def _label(line: str) -> tuple[str, float, float] | None:
    """Of several costs, the one with a probability is the choice."""
    costs = [action for action in _actions(line) if len(action) > 1]
    if not costs:
        return None
    action, cost, chance = next(
        (x for x in costs if len(x) > 2 and float(x[2])), [*costs[0], "0"][:3]
    )
    return action, float(cost), float(chance)


def _one_line(lines: list[str]) -> Iterator[Example]:
    if label := _label(lines[0]):
        listed = [int(action[0]) for action in _actions(lines[0]) if action[0].isdecimal()]
        offered: dict[Id, Any] | None = dict.fromkeys(listed) if len(listed) > 1 else None
        yield Example(_features(lines[0]), int(label[0]), label[1], label[2], offered)


def _several_lines(lines: list[str]) -> Iterator[Example]:
    """An arm's id is its line, from the first bar on."""
    shared = _features(lines.pop(0)) if _is_shared(lines[0]) else {}
    names = [" ".join(line[line.index("|") :].split())[:MAX_ID_LENGTH] for line in lines]
    offered: dict[Id, Any] = dict(zip(names, map(_features, lines), strict=True))
    labels = [(name, x) for name, x in zip(names, map(_label, lines), strict=True) if x]
    if len(labels) > 1:
        raise ValueError("it has several labels; put a blank line between examples")
    for name, (_, cost, probability) in labels:
        yield Example(shared, name, cost, probability, offered)


def _public(value: Any) -> Any:
    """Fields that start with _ are no features, but for the words of `_text`."""
    if isinstance(value, list):
        return list(map(_public, value))
    if not isinstance(value, dict):
        return value
    return {
        name: str(part).split() if name == "_text" else _public(part)
        for name, part in value.items()
        if name == "_text" or not name.startswith("_")
    }


def _json_label(record: dict[str, Any]) -> dict[str, Any]:
    """From `_label`, as text or an object, or from fields such as `_label_cost`."""
    label = record.get("_label", {})
    if isinstance(label, str):
        return dict(
            zip(("action", "cost", "probability"), _label(f"{label} |") or (), strict=False)
        )
    fields = {name[7:]: x for name, x in record.items() if name.startswith("_label_")}
    return {name.lower(): part for name, part in (label | fields).items()}


def _from_json(lines: list[str]) -> Iterator[Example]:
    """An arm's id is its `_tag`, or else its features as JSON."""
    if not lines[0].startswith("{"):
        return
    record = json.loads(lines[0])
    # DSJSON has the example under "c".
    is_wrapped = isinstance(record.get("c"), dict) and "_multi" not in record
    context = record["c"] if is_wrapped else record
    actions, label, index = context.get("_multi"), _json_label(record), record.get("_labelIndex")
    for at, action in enumerate(actions or ()):
        if own := _json_label(action):
            label, index = own, at
    dropped = float(record.get("pdrop", 0))
    if not 0 <= dropped <= 1:
        raise ValueError(f"pdrop is {dropped}")
    if record.get("_skipLearn") or "cost" not in label or dropped == 1:
        return
    outcome = float(label["cost"]), float(label["probability"])
    if actions is None:
        yield Example(_public(context), int(label["action"]), *outcome, None, 1 / (1 - dropped))
        return
    features = list(map(_public, actions))
    names = [
        str(action.get("_tag") or json.dumps(own, sort_keys=True))[:MAX_ID_LENGTH]
        for action, own in zip(actions, features, strict=True)
    ]
    if len(set(names)) < len(names):  # then only their places tell them apart
        names = [f"{at}: {name}"[:MAX_ID_LENGTH] for at, name in enumerate(names, 1)]
    if (index := int(label["action"]) - 1 if index is None else index) < 0:
        raise IndexError("the label's index is negative")
    offered: dict[Id, Any] = dict(zip(names, features, strict=True))
    yield Example(_public(context), names[index], *outcome, offered, 1 / (1 - dropped))
