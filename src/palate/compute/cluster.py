"""Ray, for work that outgrows one machine. Ray places it, moves its data and redoes what is lost."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from secrets import token_hex
from typing import Any

from palate.compute.progress import steps
from palate.compute.threads import cores
from palate.errors import InputError, import_extra

_RETRIES = 8  # of a task whose worker dies, or whose result is lost with its node
_TOKEN = token_hex()  # of local clusters. Ray reads it once in a process
_current: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def _call(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray, self._call = ray, ray.remote(max_retries=_RETRIES)(_call)
        self.cores = max(2, int(ray.cluster_resources().get("CPU", 0)))
        self.put = ray.put

    def start(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A reference to `work(*arguments)`. An argument that is a reference arrives as its value."""
        task = self._call.options(**options) if options else self._call
        return task.remote(work, *arguments)

    def get(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError):
                raise InputError(str(cause)) from None
            last_line = str(cause).strip().rpartition("\n")[2]
            raise OSError(f"the Ray cluster failed: {type(cause).__name__}: {last_line}") from error


def current() -> Cluster | None:
    return _current.get()


@contextlib.contextmanager
def connect(address: str | None = "local") -> Iterator[None]:
    """Inside the block, fits and studies run on the Ray cluster at HOST:PORT.

    "local" starts one on this machine, and "auto" finds one. None leaves all work in this process.
    """
    if address is None:
        yield
        return
    with contextlib.ExitStack() as stack:
        if address == "local":
            stack.enter_context(on_loopback(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN))
        ray = import_extra("ray", "ray", "--ray")
        if not ray.is_initialized():
            if address not in ("local", "auto") and _is_loopback_only(ray, address):
                stack.enter_context(on_loopback())
            stack.callback(ray.shutdown)
            _init(ray, address)
        stack.callback(_current.reset, _current.set(Cluster(ray)))
        yield


@contextlib.contextmanager
def on_loopback(**environment: str) -> Iterator[None]:
    """Ray's processes that start inside the block contact nobody, and listen on loopback alone."""
    from unittest import mock

    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, quiet | environment):
        inside = import_extra("ray._private.node", "ray", "--ray")
        with (
            mock.patch.object(inside.ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Even with reporting off, this asks the clouds' metadata services where it is.
            mock.patch.object(inside.Node, "start_api_server"),
        ):
            yield


def _is_loopback_only(ray: Any, address: str) -> bool:
    """Ray swaps a loopback address for the machine's own, where such a cluster does not listen."""
    host, _, port = address.rpartition(":")
    if "/" in host or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"a Ray address is HOST:PORT, local or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"cannot reach Ray at {address}: {error}") from None
    if host not in ("localhost", "127.0.0.1"):
        return False
    with socket.socket() as probe:
        return bool(probe.connect_ex((ray.util.get_node_ip_address(), int(port))))


def _init(ray: Any, address: str) -> None:
    from unittest import mock

    own = {"num_cpus": cores(), "include_dashboard": False} if address == "local" else {}
    # Left to itself, Ray knocks for a quarter of an hour at a port that is not its own.
    with mock.patch("ray._private.ray_constants.NUM_REDIS_GET_RETRIES", 1):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot use Ray at {address}: {str(error).splitlines()[0]}") from None


def each[T](
    task: str,
    work: Callable[[Any], T],
    jobs: Sequence[Any],
    local: Callable[..., Iterable[T]] = map,
) -> list[T]:
    """`work` on each job, with progress: over the cluster, or else by the `local` map."""
    results: Iterable[T]
    if cluster := current():
        from ray import cloudpickle

        # As bytes, because a job may change its arrays, and Ray's own would be read-only.
        packed = cluster.put(cloudpickle.dumps(work))
        started = [cluster.start(_unpack_and_call, packed, job) for job in jobs]
        results = map(cluster.get, started)
    else:
        results = local(work, jobs)
    return [result for _, result in zip(steps(task, len(jobs)), results, strict=True)]


def _unpack_and_call(work: bytes, job: Any) -> Any:
    from ray import cloudpickle

    return cloudpickle.loads(work)(job)
