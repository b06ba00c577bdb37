"""From the state in each older format of model file to the next. Each changes it in place."""

from typing import Any

import numpy as np

State = dict[str, Any]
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
    agent, ledger, settings = state["agent"], state.pop("ledger"), state["settings"]
    state["learner"], slots = agent.pop("learner"), agent["slots"]
    slots["columns"] = {name: (slots["length"] or 0) + at for at, name in enumerate(slots["names"])}
    agent["forgetting"] = settings["forgetting"]
    state["pending"] = {
        **ledger,
        **dict(
            zip(("rewarded", "lapsed", "reported", "reports_misses"), ledger["counts"], strict=True)
        ),
        "default": settings["default_reward"],
        "held": [(made[0], id, made, reward) for id, made, reward in ledger["held"]],
    }


UPGRADES = {1: _from_1}
