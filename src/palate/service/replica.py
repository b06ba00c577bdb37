"""This process's model, kept in step with the store: its events, snapshots and refits."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from palate import loading
from palate.errors import InputError
from palate.events import Event
from palate.policies import Policy, absent, from_command_line
from palate.recommender.recommender import Recommender
from palate.service.settings import Settings
from palate.service.succession import check_descent, check_kind, on_offer
from palate.store import files
from palate.store.backends import Unavailable
from palate.store.database import HEARTBEAT, Store
from palate.store.replay import events_of
from palate.store.schema import DecisionRow, EventRow, Refit, Snapshot

_log = logging.getLogger("palate.service")


class Replica:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store = settings, store
        self._applying = threading.Lock()
        self.erasing: dict[str, str] = {}  # from digest to id, while a request to erase lasts
        self._erased_at = self._refit_at = 0  # sequence numbers
        self._refit_time = self._expiry_time = time.monotonic()
        self.model: Any = None
        self._policy = from_command_line(settings.policy) if settings.policy else None
        self._erased: list[str] = []  # digests, until their recent slates are dropped
        self.last_refit: dict[str, Any] = {}
        self._start()
        self._erased.clear()
        if getattr(self.model, "waiting", 0):
            self.commit([], [], [], beat=True, least_downtime=0.0)

    def _start(self) -> None:
        """From the store's snapshot, unless the model file is not the one that it descends from."""
        path = files.existing(self.settings.model)
        data = path.read_bytes()
        origin, saved = files.header_of(data).get("crc32", ""), self.store.snapshot()
        if not saved or saved.origin != origin:
            state = files.from_bytes(data, str(path))
            with self.store.upkeep(wait=True):
                saved = self.store.snapshot()  # another replica may have got there first
                if not saved or saved.origin != origin:
                    return self._take_over(self._restored(state), origin, saved)
        return self._adopt()

    def _take_over(self, model: Any, origin: str, saved: Snapshot | None) -> None:
        is_recommender, offered = isinstance(model, Recommender), on_offer(model)
        serving = self._stored_model()[1] if saved else None
        if serving:
            self._catch_up(serving, self.store.events(serving.sequence))
            check_kind(serving, model, self.store, self.settings)
        model.sequence, model.version = 0, saved.version + 1 if saved else 1
        self._install(model, origin, model.rebasing() if is_recommender else None)
        if serving and not self.settings.force:
            # A file with no items of its own gets them all from the store's events.
            check_descent(
                serving, model, offered or on_offer(model), origin, self.store, self.settings
            )
        self._snapshot(saved)
        if saved:
            self.store.note_refit(
                Refit(time.time(), model.version, True, "took up a new model file")
            )

    @property
    def policy(self) -> Policy:
        """The one given to this process, which is never stored; or else the model file's."""
        return self._policy or self.model.policy

    def _restored(self, state: dict[str, Any]) -> Any:
        model = loading.restore(state, policy=loading.stand_in(state))
        model.auto_refit = model.remembers_slates = False
        return model

    def _stored_model(self) -> tuple[str, Any]:
        about, data = self.store.whole_snapshot()
        return about.origin, self._restored(files.from_bytes(data, "the store's snapshot"))

    def _adopt(self) -> None:
        origin, model = self._stored_model()
        self._install(model, origin)

    def _install(
        self, model: Any, origin: str, apply: Callable[[Event], object] | None = None
    ) -> None:
        if self.model is None and (self._policy or model.policy) is absent:
            raise InputError(
                f"{self.settings.model}: has a policy of your own; give --policy MODULE.NAME"
            )
        self._refit_at = self._refit_at or model.sequence
        if refused := self._catch_up(model, self.store.events(model.sequence), apply):
            message = (
                "%d stored events do not apply to this model, and stay in the store. First: %s"
            )
            _log.warning(message, len(refused), next(iter(refused.values())))
        with self._applying:
            self._catch_up(model, self.store.events(model.sequence, quick=True), apply)
            self.model, self._origin = model, origin

    def _catch_up(
        self, model: Any, rows: Iterable[EventRow], apply: Callable[[Event], object] | None = None
    ) -> dict[int, InputError]:
        """Apply the rows that follow the model's last. Every replica refuses the same ones."""
        refused, apply = {}, apply or model.apply
        for row in rows:
            for event in events_of(row, model, self.erasing):
                try:
                    # A replica that has not yet taken up a new file may have found an item new.
                    apply(event._replace(kind="put_items") if event.kind == "add_items" else event)
                except InputError as error:
                    refused[row.sequence] = error
                except Exception:
                    # A stored event must never be able to stop every later start.
                    _log.exception("Event %d could not be applied", row.sequence)
                    refused[row.sequence] = InputError("the event could not be applied")
            model.sequence = row.sequence
            if row.kind == "forget":
                self._erased_at = max(self._erased_at, row.sequence)
                self._erased += json.loads(row.detail or "{}")["digests"]
        return refused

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
        fresh, refused = [row for row in stored if row], {}
        with self._applying:
            model = self.model
            if fresh and fresh[0].sequence == model.sequence + 1 and not erase:
                refused = self._catch_up(model, fresh)
            elif events or self.store.shared or beat:
                refused = self._catch_up(model, self.store.events(model.sequence, quick=True))
        # Two events can each be good alone, and arrive together.
        if own := [row for row in fresh if row.sequence in refused and row.kind != "forget"]:
            self.store.void(own)
        return [refused.get(row.sequence, True) if row else False for row in stored]

    def newly_erased(self) -> set[str]:
        """The digests of the users who were erased since this was last called."""
        return {self._erased.pop() for _ in range(len(self._erased))}

    def _snapshot(self, replacing: Snapshot | None) -> None:
        # So that it falls between rows, with the sequence number of the last.
        with self._applying:
            finish = self.model.begin_state()
        state = finish()
        progress = state["progress"]
        about = Snapshot(progress["version"], progress["sequence"], self._origin)
        self.store.replace_snapshot(replacing, about, files.to_bytes(state))

    def _refit_is_due(self) -> bool:
        every = self.settings.refit_every
        if (
            not every
            or not isinstance(self.model, Recommender)
            or self.model.sequence == self._refit_at
        ):
            return False
        return self.model.refit_due or time.monotonic() - self._refit_time >= every

    def upkeep(self, refit: bool = False, wait: bool = True, force: bool = False) -> None:
        """Whatever is due: take up another replica's model, refit, snapshot, or expire decisions."""
        if time.monotonic() - self._expiry_time > min(60, self.settings.retention):
            self._expiry_time = time.monotonic()
            self.store.expire(time.time() - self.settings.retention)

        def is_stale(saved: Any) -> bool:
            behind = self.model.sequence - saved.sequence >= self.settings.snapshot_every
            is_other = (saved.version, saved.origin) != (self.model.version, self._origin)
            return behind or is_other or saved.sequence < self._erased_at

        if not (refit or self._refit_is_due() or is_stale(self.store.snapshot())):
            return
        with self.store.upkeep(wait) as has_turn:
            if not has_turn:
                return
            saved: Any = self.store.snapshot()
            if saved.version > self.model.version or saved.origin != self._origin:
                self._refit_at, self._refit_time = 0, time.monotonic()
                self._adopt()
                _log.info("Took up version %d from another replica", self.model.version)
            if done := self._refit(force) if refit or self._refit_is_due() else None:
                self.last_refit = done._asdict()
            if is_stale(saved):
                self._snapshot(saved)
            if done:
                self.store.note_refit(done)

    def _refit(self, force: bool) -> Refit:
        before, self._refit_at, self._refit_time = (
            self.model.version,
            self.model.sequence,
            time.monotonic(),
        )
        try:
            swapped = self.model.refit(cautious=not force).version > before
            outcome = (
                "swapped in"
                if swapped
                else "kept the old model, which is better on recent feedback"
            )
        except InputError as error:
            swapped, outcome = False, f"kept the old model: {error}"
        except Exception as error:
            _log.exception("A refit failed")
            swapped, outcome = False, f"failed with {type(error).__name__}; see the service's log"
        _log.info("Refit: %s", outcome)
        return Refit(time.time(), self.model.version, swapped, outcome)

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
