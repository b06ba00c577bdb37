"""From the state in each older format of model file to the next. Each changes it in place."""

from typing import Any

import numpy as np


def _from_1(state: dict[str, Any]) -> None:
    if state["kind"] != "recommender":
        return
    mind = state["mind"]
    mind["exposures"] = []
    # Only where there are impressions can a row weigh more than 1.
    rows = slice(None if mind["reading"]["scale"]["impressions"] else 0)
    weights = mind["histories"]["weights"][rows]
    clicks = weights * mind["histories"]["values"][rows]
    for name, worth, sizes in (("max_weight", 10, weights), ("max_clicks", 3, clicks[clicks > 0])):
        mind["reading"][name] = worth * (max(1.0, float(np.median(sizes))) if len(sizes) else 1.0)
    for table in (mind["catalogue"], mind["people"]):
        table["updated"] = {"values": np.empty((0, 1)), "labels": None}
        for column in (*table["columns"], table["updated"]):
            column["outliers"] = np.empty(0, np.int64), column["values"][:0]


UPGRADES = {1: _from_1}
