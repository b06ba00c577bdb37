"""The work that needs every user at once: taking up a model file, and a refit.

It runs in a process of its own, so that it neither delays requests nor leaves the service large.
The service holds the store's upkeep lock meanwhile.
"""

import contextlib
import dataclasses
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from palate.compute import cluster, cores
from palate.errors import InputError
from palate.policies import absent
from palate.recommender.recommender import Recommender
from palate.service import stored_model
from palate.service.settings import Settings
from palate.service.succession import check_descent, check_kind, on_offer
from palate.store import files
from palate.store.database import Store
from palate.store.schema import Refit

_log = logging.getLogger("palate.service")
_NICENESS = 10
_THREADS = "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"


def take_up(store: Store, settings: Settings) -> None:
    """Store the model file with the store's events on top; or part a snapshot from an earlier release."""
    head, origin = store.generations.head(), files.checksum_of(settings.model)
    if head and not head.generation:
        store.scrub(every_page=True)  # of what an earlier release left
    if head and head.origin == origin:
        return stored_model.publish(store, *stored_model.whole(store), origin)
    model = stored_model.restored(files.read(settings.model))
    check_policy(model, settings)
    offered, serving = on_offer(model), None
    if head:
        head, serving = stored_model.read(store)
        stored_model.catch_up(serving, store.events(serving.sequence))
        check_kind(serving, model, store, settings)
    model.sequence, model.version = 0, head.version + 1 if head else 1
    apply = model.rebasing() if isinstance(model, Recommender) else None
    if refused := stored_model.catch_up(model, store.events(), apply):
        message = "%d stored events do not apply to this model, and stay in the store. First: %s"
        _log.warning(message, len(refused), next(iter(refused.values())))
    if serving and not settings.force:
        # A file with no items of its own gets them all from the store's events.
        check_descent(serving, model, offered or on_offer(model), origin, store, settings)
    stored_model.publish(store, head, model, origin)
    if head:
        store.note_refit(Refit(time.time(), model.version, True, "took up a new model file"))
    return None


def check_policy(model: Any, settings: Settings) -> None:
    if model.policy is absent and not settings.policy:
        raise InputError(f"{settings.model}: has a policy of your own; give --policy MODULE.NAME")


def refit(store: Store, settings: Settings) -> bool:
    """Whether the new fit was stored. With `force` it is, even if it is worse on recent feedback."""
    head, rec = stored_model.whole(store)
    if rec.refit(cautious=not settings.force).version == head.version:
        return False
    stored_model.catch_up(rec, store.events(rec.sequence))
    stored_model.publish(store, head, rec, head.origin)
    return True


_JOBS = {"take_up": take_up, "refit": refit}


class Apart:
    """Runs jobs, one at a time."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self.is_stopped = False

    def run(
        self, job: Any, settings: Settings, meanwhile: Callable[[], None] = lambda: None
    ) -> Any:
        own = dataclasses.asdict(settings) | {"api_key": None, "admin_key": None, "host": "::1"}
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        # A refit leaves a core to requests.
        threads = dict.fromkeys(_THREADS, str(max(cores() - 1, 1))) if job is refit else {}
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=os.environ | threads
        )
        with self._process, ThreadPoolExecutor(1) as reader:
            # Not as arguments, which would show the store's password.
            print(json.dumps([job.__name__, own]), file=self._process.stdin, flush=True)
            output = reader.submit(self._process.stdout.read)  # type: ignore[union-attr]
            while not wait([output], timeout=0.25).done:
                meanwhile()
        if code := self._process.returncode:
            raise OSError(f"its process ended with status {code}")
        result, is_refusal = json.loads(output.result().splitlines()[-1])
        if is_refusal is not None:
            raise (InputError if is_refusal else OSError)(result)
        return result

    def stop(self) -> None:
        self.is_stopped = True
        if self._process:
            self._process.kill()


def _do(name: str, settings: Settings) -> Any:
    with contextlib.closing(Store(settings.store, create=False)) as store:
        return _JOBS[name](store, settings)


def _end_with_the_service() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    name, own = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_service, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(message)s")
    if os.name == "posix" and name == "refit":
        os.nice(_NICENESS)
    settings = Settings(**own)
    try:
        with cluster.connect(settings.ray if name == "refit" else None):
            ray = cluster.current()
            found = [ray.get(ray.start(_do, name, settings)) if ray else _do(name, settings), None]
    except (InputError, OSError) as error:
        found = [str(error), isinstance(error, InputError)]
    print(json.dumps(found), flush=True)
    os._exit(0)  # freeing every user one by one would only keep the service waiting


if __name__ == "__main__":
    _main()
