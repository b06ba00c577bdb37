"""From the state in each older format of model file to the next. Each changes it in place."""

from typing import Any

import numpy as np

type State = dict[str, Any]
_RENAMED_IN_POSTERIORS = {
    "shift": "information",
    "doubt": "item_variance",
    "tastes": "user_weights",
}


def _from_1(state: State) -> None:
    (_bandit_from_1 if state["kind"] == "bandit" else _recommender_from_1)(state)


def _recommender_from_1(state: State) -> None:
    old, is_rating = state.pop("mind"), state["settings"]["objective"] == "rating"
    histories, scale, cold = old["histories"], old["reading"]["scale"], old["young"]
    scale["ignored"] = [name for name in ("removal", "refund") if name not in scale["strengths"]]
    state["settings"]["text"] = None
    untagged = np.broadcast_to(np.uint32(0), len(histories["items"]))
    columns = [
        histories[name] for name in ("items", "values", "times", "kinds", "weights", "logged")
    ]
    state["histories"] = histories["users"], histories["starts"], [*columns, untagged, untagged]
    state["posterior"], state["shown"] = _posterior_from_1(old["posterior"]), []
    if (state["model"] or {}).get("name") in ("pmf", "gibbs") and state["model"]["max_rank"]:
        state["model"]["max_rank"] += 1  # it now counts the user's bias

    if (state["model"] or {}).get("name") == "likes":
        state["model"]["name"] = (
            "hybrid"  # the default then, and now; the next fit adds the signals
        )

    feedback = "implicit" if old["reading"]["self_selected"] else "impressions"
    encoding = {"feedback": "ratings" if is_rating else feedback, "scale": scale}
    # Only where there are impressions can a row weigh more than 1.
    weights = histories["weights"][: None if scale["impressions"] else 0]
    clicks = weights * histories["values"][: len(weights)]
    for name, worth, sizes in (("max_weight", 10, weights), ("max_clicks", 3, clicks[clicks > 0])):
        encoding[name] = worth * (max(1.0, float(np.median(sizes))) if len(sizes) else 1.0)
    warm = old["settled"]
    state["state"] = {
        "fitted": {
            "encoding": encoding,
            "warm": warm,
            "seen": warm | (np.bincount(histories["items"], minlength=len(warm))[: len(warm)] > 0),
            "n_interactions": old["fitted_answers"],
            "has_no_log": False,
            "uses_item_features": old["item_features"],
            "rates": old["rates"]
            and [old["rates"][name] for name in ("mean", "strength", "noise")],
        },
        "catalogue": _catalogue_from_1(old["catalogue"]),
        "users": {
            "profiles": _catalogue_from_1(old["people"]),
            "aliases": old["aliases"],
            "prior": old["user_prior"] and _regression_from_1(old["user_prior"]),
        },
        "user_decay": old["drifts"][0],
        "item_decay": old["drifts"][1],
        "cold": cold
        and {
            **cold,
            "prior": _regression_from_1(cold["prior"]),
            "decay": old["drifts"][1],
            "ignored": cold["unanswered"],
            "terms": {"owners": cold["owners"], "terms": cold["terms"]},
        },
        "ranking": None,
        "popularity": None,
        "new_interactions": old["new_answers"],
    }


def _posterior_from_1(state: Any) -> Any:
    """Someone's own posterior is left as it is, but for any of Palate's inside it."""
    if isinstance(state, list):
        return list(map(_posterior_from_1, state))
    if not isinstance(state, dict):
        return state
    names = _RENAMED_IN_POSTERIORS if {"shift", "known", "output"} <= state.keys() else {}
    return {names.get(name, name): _posterior_from_1(part) for name, part in state.items()}


def _catalogue_from_1(old: State) -> State:
    columns = {
        own["name"]: {**own, "outliers": (np.empty(0, np.int64), own["values"][:0])}
        for own in old["columns"]
    }
    return {**old, "attributes": {"columns": columns}, "updated": np.zeros(len(old["ids"]))}


def _regression_from_1(old: State) -> list[Any]:
    parts = [
        {"projection" if name == "turn" else name: x for name, x in part.items()}
        for part in old["parts"]
    ]
    return [parts, *(old[name] for name in ("centre", "slopes", "mean", "covariance"))]


def _bandit_from_1(state: State) -> None:
    old, ledger, progress = state.pop("agent"), state.pop("ledger"), state["progress"]
    arms, slots, values, size = state.pop("arms"), old["slots"], old["values"], old["remembered"]
    columns = {name: (slots["length"] or 0) + at for at, name in enumerate(slots["names"])}
    is_dict = slots["is_dict"] and any(name.startswith(".") for name in columns)
    # The ring of remembered rewards becomes rows that were logged, oldest first.
    memory = np.concatenate(
        [old["memory"][old["next_row"] : size], old["memory"][: old["next_row"]]]
    )
    numbers, none = np.arange(old["rewards"] - size, old["rewards"]), np.zeros(size)
    facts = np.column_stack([numbers, none, none, *memory[:, [0, 1, 1]].T, none - 1])
    features = np.pad(memory[:, 2:], ((0, 0), (0, slots["width"] + 2 - memory.shape[1])))
    low, high = (
        (min(values), max(values)) if 0 < len(values) < 3 else (old["floor"], old["ceiling"])
    )
    waiting = [(id, made, None) for id, made in dict(ledger["waiting"]).items()]
    held = {id for id, _, _ in ledger["held"]}
    state["undecoded"] = sorted([*waiting, *ledger["held"]], key=lambda one: one[1][0])
    state["numbered"] = progress["_decisions"]
    state["state"] = {
        "progress": [progress["_now"], False, 0],
        "arms": {**arms, "totals": np.zeros((2, 0)), "withdrawn": []},
        "slots": {
            **slots,
            "columns": columns,
            "start": 0,
            "is_dict": is_dict,
            "full": ".\0" * slots["is_full"],
        },
        "trials": {
            "facts": facts,
            "features": features,
            "size": size,
            "made": old["rewards"],
            "is_whole": size == old["rewards"],
        },
        "agent": {
            **old,
            "forgetting": state["settings"]["forgetting"],
            "heads": [(arm, arm) for arm in range(len(arms["tries"]))],
            "widest_offer": len(arms["standing"]),
            "seen": np.ones(size, bool),
            "revised": 0,
            "scale": [low, high, (low + high) / 2, np.inf, len(values)],
        },
        "pending": {
            "default": state["settings"]["default_reward"],
            "rows": {},
            "closed": [pair for pair in dict(ledger["closed"]).items() if pair[0] not in held],
            "users": {},
            "changed": [],
            "lapsed": ledger["counts"][1],
            "hit_worth": 1.0,
            "is_weighed": True,
            "rounds": {"time": 0.0, "started": 0.0, "before": 0.0, "made": 0, "rows": []},
            **dict.fromkeys(("waiting", "oldest", "downtime", "quiet_until", "events_left"), 0),
        },
    }


UPGRADES = {1: _from_1}
