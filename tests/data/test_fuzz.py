"""Every parser of Palate's own gives a sound result or an `InputError`, whatever the bytes."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import palate

INPUTS = Path(__file__).parent / "inputs"
LOGS = [
    *(path.read_bytes() for path in sorted(INPUTS.iterdir())),
    b"user,item,event,time\na,1,view,03/14/2024 10:00\nb,2,purchase,2024-03-15\n",
    b"user;item;impressions;clicks\na;1;1.200;3\nb;2;5;0\n",
]
TABLES = [
    b'sku,title,price,tags,vector\nA,"x, y",$1.50,a|b,"[1, 2]"\nB,z,2,c,[3 4]\n',
    b'{"id": 1, "price": 2.5, "tags": ["a"]}\n{"id": 2, "price": null}\n',
]
DECISIONS = [
    b"1:-1:0.5 |s a:1 b\n2:0:0.25 |s a:2 |t c\n",
    b"shared |s a:1\n0:-1:0.5 |a x\n|a y\n\nshared |s a:2\n|a x\n0:0:0.5 |a y\n",
    b'{"_label_cost":-1,"_label_probability":0.5,"_labelIndex":0,"c":{"s":{"a":1},'
    b'"_multi":[{"_tag":"x"},{"_tag":"y"}]}}\n',
    b"hour,arm,reward,propensity\n9,tea,1,0.5\n15,coffee,0,0.25\n",
]
PIECES = [
    *(bytes([byte]) for byte in b",;:|\"'\n\r\t []{}-.0\x00\xff"),
    *b":: null NaN inf 1e999 99999999999999999999999 true [] {} user \xef\xbb\xbf".split(),
]


@st.composite
def damaged(draw, samples):
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 0, 1, 3, 12, 1000]))
        data = data[:at] + draw(st.sampled_from([b"", *PIECES])) + data[at + cut :]
    return data


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "file"
    return lambda data: (path.write_bytes(data), path)[1]


@settings(max_examples=300)
@given(damaged(LOGS))
def test_logs(saved, data):
    with contextlib.suppress(palate.InputError):
        log = palate.read(saved(data))
        assert len(log) and np.isfinite(log.ratings).all() and all(map(str, log.users))
        assert log.times is None or np.isfinite(log.times).all()


@settings(max_examples=200)
@given(damaged(TABLES))
def test_item_tables(saved, data):
    rec = palate.Recommender()
    try:
        rec.add_items(saved(data))
    except palate.InputError:
        assert rec.items == []
    else:
        assert len(rec.copy().recommend("ana", 100)) == len(rec.items)


@settings(max_examples=300)
@given(damaged(DECISIONS))
def test_logged_decisions(saved, data):
    with contextlib.suppress(palate.InputError):
        log = palate.read_decisions(saved(data))
        assert np.isfinite(log.rewards).all()
        assert ((log.propensities > 0) & (log.propensities <= 1)).all()
        palate.Bandit().fit(log)
