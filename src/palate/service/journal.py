"""Requests' events and decisions, gathered on the event loop and committed in groups."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from palate.errors import InputError
from palate.rests import Rests
from palate.service.replica import Replica
from palate.store.database import DecisionRow, EventRow, Unavailable
from palate.store.replay import digest

_log = logging.getLogger("palate.service")
_TICK = 0.05  # seconds that a decision may wait to be written
_MAX_BACKLOG = 100_000


class _Job(NamedTuple):
    events: list[EventRow]
    erase: list[str]
    decisions: Sequence[DecisionRow]
    done: asyncio.Future[list[bool]]


class Journal:
    def __init__(self, replica: Replica) -> None:
        self.replica, self.store = replica, replica.store
        self.failure: Unavailable | None = None  # why the last commit failed, until one succeeds
        self.decisions: list[DecisionRow] = []  # not yet written
        self.shown_new: list[Any] = []
        self.rests = Rests(replica.settings.rest)
        self._tag = os.urandom(3).hex()  # ends the id of each decision that this process makes
        self._visitors: set[str] = set()  # whose slates from other replicas are wanted
        self._jobs: list[_Job] = []
        self._wake, self._writer = asyncio.Event(), ThreadPoolExecutor(1, "journal")

    @property
    def model(self) -> Any:
        return self.replica.model

    async def commit(
        self,
        events: list[EventRow],
        erase: list[str] | None = None,
        decisions: Sequence[DecisionRow] = (),
    ) -> list[bool]:
        """Returns once the events are durable and applied. False marks a retry."""
        job = _Job(events, erase or [], decisions, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._wake.set()
        return await job.done

    def decision_id(self, now: float) -> str:
        # Ids that rise with time go at the end of their index.
        return f"{int(now * 1000):012x}{os.urandom(6).hex()}{self._tag}"

    async def current(self, visitor: str | None = None) -> Any:
        """The model, with all that any replica has acknowledged, or has shown to a `visitor`."""
        if self.store.shared and visitor and self.rests.seconds:
            self._visitors.add(visitor)
        if self.store.shared or self.failure:
            await self.commit([])
        if len(self.decisions) > _MAX_BACKLOG:
            raise Unavailable("the store is not keeping up")
        return self.model

    async def has(self, event_id: str) -> bool:
        return await asyncio.to_thread(self.store.has, event_id)

    async def erase(self, names: list[str]) -> None:
        self.replica.erasing[digest(names[0])] = names[0]
        try:
            detail = json.dumps({"digests": list(map(digest, names))})
            await self.commit([EventRow(0, time.time(), "forget", detail=detail)], names)
            await asyncio.to_thread(self.replica.upkeep)
            await asyncio.to_thread(self.store.scrub)
        finally:
            self.replica.erasing.pop(digest(names[0]), None)

    async def keep_writing(self) -> None:
        loop, flushed = asyncio.get_running_loop(), 0.0
        while True:
            timer = loop.call_later(_TICK, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            if self._jobs or self.decisions or self.store.shared or self.failure:
                flush = loop.time() - flushed >= _TICK or any(job.events for job in self._jobs)
                flushed = loop.time() if flush else flushed
                await self.write(flush)

    async def write(self, flush: bool = True) -> None:
        """One group: everything that is waiting. Without `flush`, decisions may wait for the next."""
        jobs, self._jobs = self._jobs, []
        decisions: list[DecisionRow] = []
        events = [event for job in jobs for event in job.events]
        if flush:
            decisions, self.decisions = self.decisions, []
            if self.shown_new:
                detail, self.shown_new = json.dumps({"value": self.shown_new}, default=str), []
                events.append(EventRow(0, time.time(), "shown", detail=detail))
        erase = [name for job in jobs for name in job.erase]
        rows = [*decisions, *(row for job in jobs for row in job.decisions)]
        visitors, self._visitors = list(self._visitors), set()

        def work() -> tuple[list[bool | InputError], Sequence[Any]]:
            outcomes = self.replica.commit(events, rows, erase, recovering=bool(self.failure))
            return outcomes, self._slates(visitors)

        try:
            results, slates = await asyncio.get_running_loop().run_in_executor(self._writer, work)
        except Exception as error:
            if not isinstance(error, Unavailable):
                _log.exception("A commit failed")
            elif not self.failure:
                _log.error("%s", error)
            self.failure = (
                error if isinstance(error, Unavailable) else Unavailable("a commit failed")
            )
            self.decisions[:0] = decisions if isinstance(error, Unavailable) else []
            for job in jobs:
                if not job.done.cancelled():
                    job.done.set_exception(Unavailable(str(self.failure)))
            return
        self.failure, outcomes = None, iter(results)
        if erased := self.replica.newly_erased():
            self.rests.erase(lambda user: digest(user) in erased)
        self.rests.note_others(slates)
        for job in jobs:
            own = [next(outcomes) for _ in job.events]
            errors = [outcome for outcome in own if isinstance(outcome, InputError)]
            if not job.done.cancelled():
                job.done.set_exception(errors[0]) if errors else job.done.set_result(own)  # type: ignore[arg-type]

    def _slates(self, users: list[str]) -> Sequence[Any]:
        since = time.time() - self.rests.seconds
        return self.store.slates(users, since, self._tag) if users else ()
