"""Requests' events and decisions, gathered on the event loop and committed in groups."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from palate.errors import InputError
from palate.recommender.cooldown import Cooldown
from palate.service.replica import Replica
from palate.store.backends import Unavailable
from palate.store.database import HEARTBEAT
from palate.store.replay import digest
from palate.store.schema import DecisionRow, EventRow

_log = logging.getLogger("palate.service")
_TICK = 0.05  # seconds that a decision may wait to be written
_MAX_BACKLOG = 100_000
_DEADLINE = 3.0  # seconds without an answer from the store, after which requests get 503


class _Job(NamedTuple):
    events: list[EventRow]
    erase: list[str]
    decisions: Sequence[DecisionRow]
    since: float
    done: asyncio.Future[list[bool]]


class Journal:
    def __init__(self, replica: Replica) -> None:
        self.replica, self.store = replica, replica.store
        self.failure: Unavailable | None = None  # why the last commit failed, until one succeeds
        self.decisions: list[DecisionRow] = []  # not yet written
        self.shown_new: list[Any] = []
        self.cooldown = Cooldown(replica.settings.rest)
        self._tag = os.urandom(3).hex()  # ends the id of each decision that this process makes
        self._visitors: set[str] = set()  # whose slates from other replicas are wanted
        self._wanted: set[str] = set()  # whose records are
        self._jobs: list[_Job] = []
        self._last_beat, self._flushed = -HEARTBEAT, -_TICK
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
        loop = asyncio.get_running_loop()
        job = _Job(events, erase or [], decisions, time.monotonic(), loop.create_future())
        self._jobs.append(job)
        self._wake.set()
        return await job.done

    async def flush(self) -> None:
        """Write the decisions that wait, and catch up with other replicas."""
        self._flushed = -_TICK
        await self.commit([])

    def decision_id(self, now: float) -> str:
        # Ids that rise with time go at the end of their index.
        return f"{int(now * 1000):012x}{os.urandom(6).hex()}{self._tag}"

    async def current(self, *users: str | None, visiting: bool = False) -> Any:
        """The model, with all that any replica has acknowledged, and with these users at hand.

        If they are `visiting`, their cooldowns have what any replica has shown them.
        """
        if self.store.shared:
            self._wanted.update(filter(None, users))
            self._visitors.update(filter(None, users if visiting and self.cooldown.seconds else ()))
        if self.store.shared or self.failure:
            await self.commit([])
        if len(self.decisions) > _MAX_BACKLOG:
            raise Unavailable("the store is not keeping up")
        return self.model

    async def ask[T](self, question: Callable[..., T], *arguments: Any) -> T:
        """A quick read of the store, off the event loop."""
        try:
            return await asyncio.wait_for(asyncio.to_thread(question, *arguments), _DEADLINE)
        except TimeoutError:
            raise self._silence from None

    @property
    def _silence(self) -> Unavailable:
        return Unavailable(f"the store {self.store.name} does not answer")

    async def erase(self, names: list[str]) -> None:
        detail = json.dumps({"digests": list(map(digest, names))})
        await self.commit([EventRow(0, time.time(), "forget", detail=detail)], names)
        if self.replica.holds_users:
            await self.upkeep()
        await asyncio.to_thread(self.store.scrub)

    async def upkeep(self, refit: bool = False, force: bool = False) -> None:
        """It takes as long as it takes, unless the store fails meanwhile."""
        work = asyncio.ensure_future(asyncio.to_thread(self.replica.upkeep, refit, force=force))
        work.add_done_callback(lambda _: work.cancelled() or work.exception())
        while not (await asyncio.wait([work], timeout=_TICK))[0]:
            if self.store.shared and self.failure:
                raise Unavailable(str(self.failure))
        work.result()

    async def keep_writing(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            timer = loop.call_later(_TICK, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            if self._jobs or self.decisions or self.store.shared or self._must_beat:
                is_due = loop.time() - self._flushed >= _TICK
                if flush := is_due or any(job.events for job in self._jobs):
                    self._flushed = loop.time()
                await self.write(flush)

    @property
    def _must_beat(self) -> bool:
        return bool(self.failure) or time.monotonic() - self._last_beat >= HEARTBEAT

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
        wanted, self._wanted = self._wanted, set()

        if beat := self._must_beat:
            self._last_beat = time.monotonic()

        def work() -> tuple[list[bool | InputError], Sequence[Any], set[str]]:
            outcomes = self.replica.commit(events, rows, erase, beat)
            self.replica.fetch(wanted)
            erased = self.replica.newly_erased()
            # Another replica has just erased the user, and could not know of these.
            if late := [
                row.id for row in rows if erased and row.user and digest(row.user) in erased
            ]:
                self.store.drop_decisions(late)
            return outcomes, self._slates(visitors), erased

        try:
            results, slates, erased = await self._in_writer(work, jobs)
        except Exception as error:
            if isinstance(error, Unavailable):
                self.decisions[:0] = [row for row in decisions if row.user not in erase]
            else:
                _log.exception("A commit failed")
            self._fail(
                error if isinstance(error, Unavailable) else Unavailable("a commit failed"), jobs
            )
            return
        self.failure, outcomes = None, iter(results)
        if erased:
            is_own = erased <= set(map(digest, erase))  # which saves hashing every recent visitor
            for user in erase if is_own else self.cooldown.users():
                if digest(user) in erased:
                    self.cooldown.erase(user)
            self.decisions[:] = [
                row for row in self.decisions if digest(row.user or "") not in erased
            ]
        self.cooldown.note_others(slates)
        for job in jobs:
            own = [next(outcomes) for _ in job.events]
            errors = [outcome for outcome in own if isinstance(outcome, InputError)]
            if not job.done.done():
                job.done.set_exception(errors[0]) if errors else job.done.set_result(own)  # type: ignore[arg-type]

    async def _in_writer[T](self, work: Callable[[], T], jobs: list[_Job]) -> T:
        """The thread cannot be stopped, but requests need not wait for it."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal timer
            timer = loop.call_later(4 * _TICK, watch)
            if self.store.longest_wait > _DEADLINE:
                self._fail(self._silence, jobs)

        timer = loop.call_later(4 * _TICK, watch)
        try:
            return await loop.run_in_executor(self._writer, work)
        finally:
            timer.cancel()

    def _fail(self, error: Unavailable, jobs: list[_Job]) -> None:
        """Refuse a group, and those behind it that have waited too long to try for themselves."""
        if not self.failure:
            _log.error("%s", error)
        self.failure, now = error, time.monotonic()
        overdue = [job for job in self._jobs if now - job.since > 1]
        del self._jobs[: len(overdue)]
        for job in (*jobs, *overdue):
            if not job.done.done():
                job.done.set_exception(Unavailable(str(error)))

    def _slates(self, users: list[str]) -> Sequence[Any]:
        since = time.time() - self.cooldown.seconds
        return self.store.slates(users, since, self._tag) if users else ()
