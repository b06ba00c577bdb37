"""This process's model, kept in step with the store: its events, checkpoints and refits."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from palate.errors import InputError
from palate.policies import Policy, absent, from_command_line
from palate.recommender.recommender import Recommender
from palate.recommender.stored.served import ServedRecommender
from palate.service import jobs, stored_model
from palate.service.settings import Settings
from palate.store import files
from palate.store.backends import Unavailable
from palate.store.database import HEARTBEAT, Store
from palate.store.generations import Head, Outdated
from palate.store.schema import DecisionRow, EventRow, Refit

_log = logging.getLogger("palate.service")
_SMALL_FILE, _FEW_EVENTS = 16 << 20, 100_000  # which are not worth a process of their own
# Commits wait while a checkpoint is written, so it comes after few events: these seconds' worth of applying them.
_LONGEST_REPLAY = 0.05
_CHECKPOINT_PACE = 5e6  # bytes a second, so that a large catalogue is written less often
_HEAD_START, _LONGEST_HEAD_START = 0.25, 5.0  # seconds that other replicas get before a checkpoint
_DROPPING = 0.5  # seconds at a time, for old rows
_GRACE = 30.0  # seconds for which a replaced fit's rows stay, for replicas that still serve it


class Replica:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store = settings, store
        self.model: Any = None
        self.last_refit: dict[str, Any] = {}
        self._policy = from_command_line(settings.policy) if settings.policy else None
        self._applying, self._adopting, self._apart = (
            threading.Lock(),
            threading.Lock(),
            jobs.Apart(),
        )
        self._refit_time = self._expiry_time = self._next_checkpoint = time.monotonic()
        self._replay_seconds = 0.0
        self._erased: list[str] = []  # digests, until their recent slates are dropped
        self._erased_at = 0  # a sequence number
        self._start()
        if getattr(self.model, "waiting", 0):
            self.commit([], [], [], beat=True, least_downtime=0.0)

    def _start(self) -> None:
        """From the store's model, unless the model file is not the one that it descends from."""
        settings, store = self.settings, self.store
        origin = files.checksum_of(settings.model)

        def is_ready() -> bool:
            head = store.generations.head()
            return bool(head and head.generation and head.origin == origin)

        if not is_ready():
            with store.upkeep(wait=True):
                if not is_ready():  # or else another replica got there first
                    size = files.existing(settings.model).stat().st_size
                    if size < _SMALL_FILE and store.last_sequence() < _FEW_EVENTS:
                        jobs.take_up(store, settings)
                    else:
                        _log.info("Writing the model's users to the store")
                        self._apart.run(jobs.take_up, settings)
        self._adopt(None)
        jobs.check_policy(self.model, settings)
        self._erased_at = store.erasures(self._head.sequence)[0]

    def close(self) -> None:
        self._apart.stop()

    @property
    def policy(self) -> Policy:
        """The one given to this process, which is never stored; or else the model file's."""
        return self._policy or self.model.policy

    def _adopt(self, old: Any) -> None:
        """Read the store's model, unless another thread has replaced the `old` one meanwhile."""
        with self._adopting, self.store.readers.lease():
            while self.model is old:
                try:
                    head, model = stored_model.read(self.store)
                    stored_model.catch_up(model, self.store.events(model.sequence))
                    _warm_up(model, self._policy)
                    with self._applying:
                        stored_model.catch_up(model, self.store.events(model.sequence, quick=True))
                        if old:
                            self._note_erasures(old.sequence)
                        self.model, self._head, self._refit_at = model, head, head.sequence
                    self._refit_time = self._adopted_time = time.monotonic()
                    if old:
                        _log.info("Took up version %d", model.version)
                except Outdated as error:
                    _log.debug("Reading the model again: %s", error)

    def _keeping_up[T](self, work: Callable[[Any], T], otherwise: T) -> T:
        model = self.model
        try:
            return work(model)
        except Outdated:
            self._adopt(model)
            return otherwise

    def fetch(self, users: Iterable[str]) -> None:
        """So that a request need not wait for the store on the event loop."""
        if isinstance(self.model, ServedRecommender):
            self._keeping_up(lambda rec: rec.records.fetch(users), None)

    def commit(
        self,
        events: list[EventRow],
        decisions: list[DecisionRow],
        erase: list[str],
        beat: bool,
        least_downtime: float = 3 * HEARTBEAT,
    ) -> list[bool | InputError]:
        """Store a group, and apply it with all before it. False marks a retry."""
        # While no service could take a bandit's rewards, its decisions' waits stand still.
        least = least_downtime if getattr(self.model, "waiting", 0) else None
        has_work = events or decisions or beat
        stored = self.store.append(events, decisions, erase, beat, least) if has_work else []
        fresh, refused = [row for row in stored if row], dict[int, InputError]()
        if events or self.store.shared or beat:
            refused = self._keeping_up(lambda _: self._apply(fresh, erase), {})
        # Two events can each be good alone, and arrive together.
        if own := [row for row in fresh if row.sequence in refused and row.kind != "forget"]:
            self.store.void(own)
        return [refused.get(row.sequence, True) if row else False for row in stored]

    def _apply(self, fresh: list[EventRow], erase: list[str]) -> dict[int, InputError]:
        with self._applying:
            model, before, rows = self.model, self.model.sequence, fresh
            if erase or not fresh or fresh[0].sequence != before + 1:
                rows = list(self.store.events(before, quick=True))
            if any(row.kind == "forget" for row in rows):
                self._note_erasures(before)
            started = time.thread_time()
            refused = stored_model.catch_up(model, rows, erasing=erase)
            self._replay_seconds += time.thread_time() - started if rows else 0
            return refused

    def _note_erasures(self, after: int) -> None:
        last, digests = self.store.erasures(after)
        self._erased_at = max(self._erased_at, last)
        self._erased += digests

    def newly_erased(self) -> set[str]:
        """The digests of the users who were erased since this was last called."""
        return {self._erased.pop() for _ in range(len(self._erased))}

    @property
    def holds_users(self) -> bool:
        """Whether users are in the model, and so in its snapshot."""
        return not isinstance(self.model, ServedRecommender)

    def _follow(self) -> Head:
        """Take up what another process has stored."""
        model, head = self.model, self.store.generations.head()
        assert head
        if (head.version, head.origin) != (model.version, self._head.origin):
            self._adopt(model)
            return self._head
        with self._applying:
            if model is self.model and head.sequence > self._head.sequence:
                self._head, self._replay_seconds = head, 0.0
                if not self.holds_users:
                    model.records.settle(head.sequence)
        return head

    def _checkpoint_is_due(self, head: Head) -> bool:
        behind, has_erased = self.model.sequence - head.sequence, head.sequence < self._erased_at
        if behind >= self.settings.snapshot_every or (has_erased and self.holds_users):
            return True
        is_wanted = behind > 0 and (has_erased or self._replay_seconds > _LONGEST_REPLAY)
        return is_wanted and not self.holds_users and time.monotonic() > self._next_checkpoint

    def _is_being_read(self) -> bool:
        return not self.holds_users and self.store.readers.any()

    def _checkpoint(self, head: Head) -> None:
        if self._is_being_read():
            return
        with self._applying:  # so that it falls between rows
            save = stored_model.begin_checkpoint(self.store, head, self.model)
        if self.store.shared and not self.holds_users:
            # A replica that has yet to apply these events needs their users' rows as they were.
            time.sleep(min(_HEAD_START + 2 * self._replay_seconds, _LONGEST_HEAD_START))
        if self._is_being_read():
            return
        size = save()
        self._next_checkpoint = time.monotonic() + size / _CHECKPOINT_PACE
        self._follow()

    def _refit_is_due(self) -> bool:
        every, model = self.settings.refit_every, self.model
        if not every or not isinstance(model, Recommender) or model.sequence == self._refit_at:
            return False
        return model.refit_due or time.monotonic() - self._refit_time >= every

    def upkeep(self, refit: bool = False, wait: bool = True, force: bool = False) -> None:
        """Whatever is due: take up another replica's model, refit, checkpoint, or drop what is old."""
        generations, now = self.store.generations, time.monotonic()
        if now - self._expiry_time > min(60, self.settings.retention):
            self._expiry_time = now
            self.store.expire(time.time() - self.settings.retention)
        head = self._follow()
        has_litter = now - self._adopted_time > _GRACE and generations.others(head)
        if not (refit or has_litter or self._refit_is_due() or self._checkpoint_is_due(head)):
            return
        with self.store.upkeep(wait) as has_turn:
            if not has_turn:
                return
            if self._checkpoint_is_due(head := self._follow()):
                self._checkpoint(head)
            if refit or self._refit_is_due():
                self.store.note_refit(done := self._refit(force))
                self.last_refit = done._asdict()
            elif has_litter and now > self._adopted_time:
                generations.drop_others(self._follow(), seconds=_DROPPING)

    def _refit(self, force: bool) -> Refit:
        self._refit_at, self._refit_time = self.model.sequence, time.monotonic()
        self.model.postpone_refit()
        swapped, outcome = False, "kept the old model, which is better on recent feedback"

        def keep_checkpointing() -> None:
            with contextlib.suppress(Unavailable):
                if not self.holds_users and self._checkpoint_is_due(head := self._follow()):
                    self._checkpoint(head)

        try:
            settings = replace(self.settings, force=force)
            if swapped := self._apart.run(jobs.refit, settings, keep_checkpointing):
                outcome = "swapped in"
        except InputError as error:
            outcome = f"kept the old model: {error}"
        except OSError as error:
            if self._apart.is_stopped:
                raise Unavailable("the service is stopping") from None
            outcome = f"failed: {error}"
        _log.info("Refit: %s", outcome)
        return Refit(time.time(), self._follow().version, swapped, outcome)

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            try:
                await asyncio.to_thread(self.upkeep, wait=False)
            except Unavailable as error:
                _log.debug("Upkeep waits: %s", error)
                await asyncio.sleep(1)
            except Exception:
                _log.exception("Upkeep failed")
                await asyncio.sleep(10)


def _warm_up(model: Any, policy: Policy | None) -> None:
    """Load the kernels and build the indexes now, not during someone's request."""
    if isinstance(model, Recommender):
        policy = policy or model.policy
        if policy is not absent:
            model.recommend("warming up", id="warming up", policy=policy).mean.sum()
