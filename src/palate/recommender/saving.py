"""A model's state as a tree of arrays and JSON values, and back again."""

from collections.abc import Callable
from typing import Any

from palate.data.decision_log import DecisionLog
from palate.factor.factors import Factors
from palate.factor.model import Model
from palate.recommender.attribution import Shown
from palate.recommender.histories import HistoryTable, PackedHistories
from palate.recommender.state import ModelState
from palate.recommender.users import PackedUsers, packed
from palate.serialising import from_state, to_state


def begin(state: ModelState, more: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Quickly fix a moment, and return the slow remainder."""
    scan = state.users.histories.scan()
    tree = {
        **more,
        "posterior": state.fitted.posterior.state(),
        "shown": list(state.shown.items()),  # unchanging, and too many to copy
        "state": to_state(state) | {"users": to_state(packed(state.users))},
    }

    def finish() -> dict[str, Any]:
        # Nothing changes a table, so its arrays need no copies.
        users, starts, rows = HistoryTable.whole(scan)
        return {**tree, "histories": (users.state(), starts, rows)}

    return finish


def restore(tree: dict[str, Any], model: Model) -> ModelState:
    # Until its first fit, a recommender has empty factors, whatever its model.
    maker = model if tree["state"]["fitted"]["n_interactions"] else Factors
    histories = PackedHistories(from_state(HistoryTable, tree["histories"]))
    return from_state(
        ModelState,
        tree["state"],
        posterior=maker.restore(tree["posterior"]),
        users=from_state(PackedUsers, tree["state"]["users"], histories=histories),
        shown=DecisionLog((id, Shown(*slate)) for id, slate in tree["shown"]),
    )
