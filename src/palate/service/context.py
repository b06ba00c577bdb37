"""What the routes share."""

import json
import time
from dataclasses import dataclass
from typing import Any

import pydantic_core
from fastapi import Depends, HTTPException, Request
from starlette.responses import Response

from palate.data.ids import key
from palate.errors import InputError
from palate.policies import Mixed, Policy
from palate.policies.builtin import is_at_random
from palate.policies.picks import is_deterministic
from palate.policies.propensities import Decision
from palate.service.guard import has_key
from palate.service.journal import Journal
from palate.service.routing import reply
from palate.service.settings import MAX_ID_LENGTH, Settings
from palate.service.statistics import Statistics
from palate.store.replay import events_of
from palate.store.schema import DecisionRow, EventRow

_EVEN = 0.5 + 1e-9
to_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def stored_key(id: Any, what: str) -> str:
    """An id as the store will hold it."""
    if len(text := key(id, what)) > MAX_ID_LENGTH:
        raise InputError(f"{what}: is over {MAX_ID_LENGTH} characters long")
    return text


def row(
    kind: str,
    user: Any = None,
    item: Any = None,
    value: float | None = None,
    decision: str | None = None,
    event_id: str | None = None,
    when: float | None = None,
    **detail: Any,
) -> EventRow:
    """`detail` may hold `said`, for a value that is no number, and whatever else docs/formats.md lists."""
    detail["received"] = None if when is None else time.time()
    user = None if user is None else stored_key(user, "user")
    item = None if item is None else key(item, "item")
    detail = {
        "value" if name == "said" else name: part
        for name, part in detail.items()
        if part is not None
    }
    return EventRow(
        0,
        time.time() if when is None else when,
        kind,
        user,
        item,
        value,
        to_json(detail) if detail else None,
        decision,
        event_id,
    )


@dataclass
class Service:
    settings: Settings
    journal: Journal
    statistics: Statistics

    @property
    def policy(self) -> Policy:
        share, policy = self.settings.random_share, self.journal.replica.policy
        return Mixed(policy, share) if share and is_deterministic(policy) else policy

    def describe(
        self,
        id: str,
        now: float,
        user: str | None,
        decision: Decision,
        items: list[Any],
        chances: list[float],
        context: Any,
        new: int = 0,
    ) -> DecisionRow:
        """A decision's row for the store."""
        at_random = is_at_random(decision.inputs[0], decision.inputs[3])
        how = decision.estimated, to_json(context), at_random, new
        return self.decision_row(id, now, user, items, chances, *how)

    def decision_row(
        self,
        id: str,
        now: float,
        user: str | None,
        items: list[Any],
        chances: list[float],
        estimated: bool,
        context: str,
        at_random: bool,
        new: int = 0,
    ) -> DecisionRow:
        """`new` counts its cold items."""
        unlikely = 0 if min(chances, default=1) > _EVEN else sum(one <= _EVEN for one in chances)
        shown = pydantic_core.to_json(items).decode(), pydantic_core.to_json(chances).decode()
        how = int(at_random), len(items) if at_random else max(new, unlikely), None
        return DecisionRow._make(
            (id, now, user, *shown, estimated, context, self.journal.model.version, *how)
        )

    def check(self, event: EventRow) -> None:
        self.journal.model.check(next(events_of(event)))

    async def check_feedback(self, event: EventRow) -> None:
        """Good feedback stays good, so only what seems bad must wait for other replicas' news."""
        try:
            self.check(event)
        except InputError:
            await self.journal.current()
            self.check(event)

    async def record(self, event: EventRow, *others: str) -> Response:
        """Check one event, and answer once it is durable. A retry is answered as it first was.

        `others` are the users whom it concerns besides its own.
        """
        await self.journal.current(event.user, *others)
        if event.event_id is None or not await self.journal.ask(self.journal.store.has, event):
            self.check(event)
        return receipt(await self.journal.commit([event]))

    @property
    def admin(self) -> dict[str, Any]:
        """Options for a route that needs the admin key."""

        async def has_admin_key(request: Request) -> None:
            if not self.settings.admin_key:
                raise HTTPException(
                    403, "this route needs an admin key; start with PALATE_ADMIN_KEY set"
                )
            if not has_key(dict(request.scope["headers"]), self.settings.admin_key):
                raise HTTPException(
                    403, "this route needs the admin key, as 'Authorization: Bearer KEY'"
                )

        return {"dependencies": [Depends(has_admin_key)], "tags": ["admin"]}


def receipt(stored: list[bool], **more: Any) -> Response:
    return reply({"accepted": sum(stored), "duplicates": len(stored) - sum(stored), **more})
