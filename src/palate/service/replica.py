"""This process's model, kept in step with the store: its events, snapshots and refits."""

import asyncio
import json
import logging
import threading
import time
from typing import Any

from palate import loading
from palate.errors import InputError
from palate.events import Event
from palate.policies import Policy, absent, from_command_line
from palate.recommender import Recommender
from palate.service.settings import Settings
from palate.store import files
from palate.store.database import DecisionRow, EventRow, Snapshot, Store, Unavailable
from palate.store.replay import events_of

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
        self._erased: list[str] = []  # digests, until their rests are dropped
        self.last_refit: dict[str, Any] = {}
        self._start()
        if self.policy is absent:
            raise InputError(
                f"{settings.model}: has a policy of your own; give --policy MODULE.NAME"
            )

    def _start(self) -> None:
        """From the store's snapshot, unless the model file is not the one that it descends from."""
        path = files.existing(self.settings.model)
        data = path.read_bytes()
        with self.store.upkeep():
            self._origin, saved = files.header_of(data).get("crc32", ""), self.store.snapshot()
            if saved and saved.origin == self._origin:
                self._adopt()
                return
            state = files.from_bytes(data, str(path))
            if (
                saved
                and files.from_bytes(self.store.snapshot_data(), "the snapshot")["kind"]
                != state["kind"]
            ):
                raise InputError(
                    f"{self.store.name}: is not a {state['kind']}'s store; choose another"
                )
            state["progress"].update(sequence=0, version=saved.version + 1 if saved else 1)
            self._check_contexts(state)
            self._install(state)
            self._snapshot()

    def _check_contexts(self, state: dict[str, Any]) -> None:
        """Every replica will take this model up, so it must suit the requests that they get."""
        if state["kind"] == "bandit" and (made := next(self.store.decisions(), None)):
            try:
                bandit = loading.restore(state, policy=absent)
                bandit.check(Event("meet", 0, value=json.loads(made.context)))
            except InputError as error:
                raise InputError(
                    f"{self.settings.model}: does not suit the store's decisions ({error}); "
                    "give it a store of its own"
                ) from None

    @property
    def policy(self) -> Policy:
        """The one given to this process, which is never stored; or else the model file's."""
        return self._policy or self.model.policy

    def _adopt(self) -> None:
        self._install(files.from_bytes(self.store.snapshot_data(), "the store's snapshot"))

    def _install(self, state: dict[str, Any]) -> None:
        model = loading.restore(state, policy=loading.stand_in(state))
        model.auto_refit = False
        self._refit_at = self._refit_at or model.sequence
        if refused := self._catch_up(model):
            message = (
                "%d stored events do not apply to this model, and stay in the store. First: %s"
            )
            _log.warning(message, len(refused), next(iter(refused.values())))
        with self._applying:
            self._catch_up(model)
            self.model = model

    def _catch_up(self, model: Any, rows: Any = None) -> dict[int, InputError]:
        """Apply what follows the model's last event. Every replica refuses the same ones."""
        refused = {}
        for row in self.store.events(model.sequence) if rows is None else rows:
            try:
                for event in events_of(row, model, self.erasing):
                    model.apply(event)
            except InputError as error:
                refused[row.sequence] = error
            except Exception:
                # A stored event must never be able to stop every later start.
                _log.exception("Event %d could not be applied", row.sequence)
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
        recovering: bool,
    ) -> list[bool | InputError]:
        """Store a group, and apply it with all before it. False marks a retry."""
        stored = (
            self.store.append(events, decisions, erase) if events or decisions or recovering else []
        )
        fresh = [row for row in stored if row]
        with self._applying:
            # Only if another replica has written since is there anything to read back.
            in_hand = fresh and fresh[0].sequence == self.model.sequence + 1 and not erase
            refused = (
                self._catch_up(self.model, fresh if in_hand else None)
                if events or self.store.shared or recovering
                else {}
            )
        return [refused.get(row.sequence, True) if row else False for row in stored]

    def newly_erased(self) -> set[str]:
        """The digests of the users who were erased since this was last called."""
        return {self._erased.pop() for _ in range(len(self._erased))}

    def _snapshot(self) -> None:
        # A row can stand for several events, and a snapshot must not fall between them.
        with self._applying:
            finish = self.model.begin_state()
        state = finish()
        progress = state["progress"]
        self.store.replace_snapshot(
            Snapshot(progress["version"], progress["sequence"], self._origin), files.to_bytes(state)
        )

    def _refit_is_due(self) -> bool:
        every = self.settings.refit_every
        if (
            not every
            or not isinstance(self.model, Recommender)
            or self.model.sequence == self._refit_at
        ):
            return False
        return self.model.refit_due or time.monotonic() - self._refit_time >= every

    def upkeep(self, refit: bool = False) -> None:
        """Whatever is due: take up another replica's model, refit, snapshot, or expire decisions."""
        if time.monotonic() - self._expiry_time > min(60, self.settings.retention):
            self._expiry_time = time.monotonic()
            self.store.expire(time.time() - self.settings.retention)

        def is_stale(saved: Any) -> bool:
            behind = self.model.sequence - saved.sequence >= self.settings.snapshot_every
            return behind or saved.version != self.model.version or saved.sequence < self._erased_at

        if not (refit or self._refit_is_due() or is_stale(self.store.snapshot())):
            return
        with self.store.upkeep():
            saved: Any = self.store.snapshot()
            if saved.version > self.model.version:
                self._origin, self._refit_at, self._refit_time = saved.origin, 0, time.monotonic()
                self._adopt()
                _log.info("Took up version %d from another replica", self.model.version)
            if refit or self._refit_is_due():
                self._refit()
            if is_stale(saved):
                self._snapshot()

    def _refit(self) -> None:
        before, self._refit_at, self._refit_time = (
            self.model.version,
            self.model.sequence,
            time.monotonic(),
        )
        try:
            swapped = self.model.refit(cautious=True).version > before
            outcome = (
                "swapped in"
                if swapped
                else "kept the old model, which is better on recent feedback"
            )
        except InputError as error:
            swapped, outcome = False, f"kept the old model: {error}"
        self.last_refit = {
            "swapped": swapped,
            "outcome": outcome,
            "version": self.model.version,
            "time": time.time(),
        }
        _log.info("Refit: %s", outcome)

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            try:
                await asyncio.to_thread(self.upkeep)
            except Unavailable as error:
                _log.debug("Upkeep waits: %s", error)
                await asyncio.sleep(1)
            except Exception:
                _log.exception("Upkeep failed")
                await asyncio.sleep(10)
