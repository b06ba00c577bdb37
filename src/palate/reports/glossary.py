"""What the columns of a report mean."""

import re
from collections.abc import Iterable

_MEANINGS = {
    "behind the leader": (
        "the difference from the first row, on the same cases. Go by this, since two rows' own "
        "intervals can overlap though one is clearly ahead"
    ),
    "gain": "the difference from the logging policy, on the same decisions",
    "NDCG": "hits, with more credit for those near the top, as a share of the best possible",
    "precision": "the share of the list that was liked",
    "recall": "the share of a user's likes that the list had",
    "mAP": "the mean of the precision at each hit",
    "hit rate": "the share of lists with at least one hit",
    "coverage": "the share of the catalogue that was shown to anyone",
    "chance said": "the mean chance of a like that Palate gave, which should be near the precision",
    "RMSE": "the root mean squared error of predicted ratings",
    "discounted regret": "the best order's ratings less those received, with each later pick counting 1% less",
    "ips": "logged rewards, each weighted by how much likelier the candidate was to make that choice",
    "snips": "the mean logged reward, weighted by how much likelier the candidate was to make each choice",
    "dr": "doubly robust: a model's guess of the reward, corrected by its weighted errors on the log",
    "direct": "a model's guess of the reward, with no correction",
    "replay": "the mean reward of the logged rows that the candidate would also have chosen, learning as it goes",
    "effective rows": "how many rows of its own traffic would say as much about the candidate as this log does",
    "largest weight": "how many decisions the most influential row stands for",
    "not covered": "the share of the candidate's choices that the log never makes",
}


def meanings(columns: Iterable[str]) -> dict[str, str]:
    terms = {column: re.split(r"[@,]", column)[0] for column in columns}
    return {column: _MEANINGS[term] for column, term in terms.items() if term in _MEANINGS}
