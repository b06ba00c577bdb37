"""Vowpal Wabbit's logs, beside its own parser."""

import json
from pathlib import Path

import numpy as np
import pytest

import palate
from palate.evaluate.decisions import evaluate_decisions

LAYOUTS = Path(__file__).parents[1] / "data" / "layouts"


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "log").write_text(
            "\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines)
        )
        return palate.read_decisions(tmp_path / "log")

    return read


def dsjson(index, cost, **more):
    label = {
        "_label_cost": cost,
        "_label_probability": 0.5,
        "_label_Action": index + 1,
        "_labelIndex": index,
    }
    arms = [{"_text": "red shoes"}, {"_text": "blue hat"}]
    return (
        label
        | {"a": [index + 1, 2 - index], "p": [0.5, 0.5], "c": {"u": {"x": 1}, "_multi": arms}}
        | more
    )


@pytest.mark.parametrize(
    ("options", "example"),
    [
        ("--cb 3", "1:1 2:-1:0.25 3 | f"),
        ("--cb 3", "3:2:0.5 at:10|n a"),
        ("--cb 3", "2:0:0.5 'tag |n a"),
        ("--cb 3 --json", {"u": "a", "_label": {"Action": 2, "Cost": -1, "Probability": 0.5}}),
        ("--cb_adf", "shared 501| f:3\n| p\n0:0.5:0.25 | q"),
        ("--cb_adf --json", {"u": "a", "_multi": [{"c": "x"}, {"c": "y", "_label": "0:-1:0.5"}]}),
        ("--cb_adf --dsjson", dsjson(1, -1)),
    ],
)
def test_the_choice_is_the_one_that_its_own_parser_finds(options, example, read):
    peer = pytest.importorskip("vowpalwabbit").Workspace(f"{options} --quiet")
    parsed = peer.parse(example if isinstance(example, str) else json.dumps(example))
    ((line, cost),) = [
        (at, cost)
        for at, own in enumerate(parsed if isinstance(parsed, list) else [parsed])
        for cost in own.get_label().costs
        if cost.probability > 0
    ]
    log = read(example)
    assert (log.rewards[0], log.propensities[0]) == (-cost.cost, cost.probability)
    assert log.arms[0] == (log.offered[0][line - 1] if "adf" in options else cost.action)


def test_files_of_each_kind():
    assert palate.read_decisions(LAYOUTS / "cb_all_costs.vw").arms == [1, 2]
    assert palate.read_decisions(LAYOUTS / "adf_shared_tag.vw").arms == ["| p", "| q"]
    contexts = palate.read_decisions(LAYOUTS / "adf_no_blank_lines.vw").contexts
    assert contexts == [{"U^who=a": 1}, {"U^who=b": 1}]


def test_lines_that_are_no_decisions(read):
    assert read("1 2 3 | a", "1:0:0.5| a", "", "2:0:0.5 | b", "| c", "").arms == [1, 2]
    assert read("2:0:0.5 | a", "| b", "", "| c", "1:0:0.5 | d").arms == [2, 1]
    log = read(
        '[{"checkpoint": 1}]',
        {"RewardValue": 1},
        dsjson(0, -1),
        "[1]",
        dsjson(1, 0, pdrop=1),
        dsjson(1, 0),
    )
    assert log.rewards.tolist() == [1, 0] and len(set(log.arms)) == 2


def test_dropped_decisions_bias_nothing(read, rng):
    """Nine tenths of the misses are dropped, so that half of the log is clicks."""
    arms = rng.integers(0, 2, 3000).tolist()
    clicks = (rng.random(3000) < np.take([0.05, 0.15], arms)).tolist()
    log = read(
        *(
            dsjson(arm, -int(click), pdrop=0 if click else 0.9)
            for arm, click in zip(arms, clicks, strict=True)
            if click or rng.random() < 0.1
        )
    )
    rates = sorted(mean for mean, _ in palate.Bandit().fit(log).predict(log.contexts[0]).values())
    assert rates == pytest.approx([0.05, 0.15], abs=0.035)
    methods = ["ips", "snips", "dr", "replay"]
    found = evaluate_decisions(log, ["random"], methods=methods).sections[0].rows
    for figure in (
        found["logging policy"]["ips"],
        *map(found["hierarchical, random"].get, methods),
    ):
        assert figure.low < 0.1 < figure.high < 0.25
