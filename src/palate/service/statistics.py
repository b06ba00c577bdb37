"""What one process has served, for Prometheus and for `/v1/status`."""

import functools
import time
from collections import Counter, OrderedDict, deque
from typing import Any

import numpy as np
import prometheus_client as prometheus

from palate.store.schema import DecisionRow
from palate.store.windows import MINUTE

_BUCKET_SECONDS, _BUCKETS = 10, 360
_TIMED = ("recommend", "choose", "rank")
_WATCHING = ("/v1/status", "/v1/report")  # a dashboard's own errors are not the service's


class Statistics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        edges = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2)
        seconds = prometheus.Histogram(
            "palate_request_seconds",
            "Time to answer",
            ["route", "status"],
            registry=self.registry,
            buckets=edges,
        )
        self._seconds = functools.cache(seconds.labels)
        about = {
            "decisions": "Slates and choices",
            "slots": "Items shown",
            "explored": "Slots that were random, new, or had at most an even chance",
            "feedback": "Interactions and rewards",
        }
        self._counters = {
            name: prometheus.Counter(f"palate_{name}", text, registry=self.registry)
            for name, text in about.items()
        }
        self.version = prometheus.Gauge(
            "palate_model_version", "Rises with each refit", registry=self.registry
        )
        self._buckets: OrderedDict[int, Counter[str]] = OrderedDict()
        self._latencies: deque[float] = deque(maxlen=2000)
        self.unsaved_errors = Counter[tuple[float, str]]()  # by minute, until the store has them

    def count(self, **amounts: float) -> None:
        start = int(time.time()) // _BUCKET_SECONDS * _BUCKET_SECONDS
        if start not in self._buckets:
            self._buckets[start] = Counter()
            if len(self._buckets) > _BUCKETS:
                self._buckets.popitem(last=False)
        bucket = self._buckets[start]
        for name, amount in amounts.items():
            bucket[name] += amount  # type: ignore[assignment]
            if amount and name in self._counters:
                self._counters[name].inc(amount)

    def decided(self, rows: list[DecisionRow], slots_each: int) -> None:
        explored = sum(row.explored or 0 for row in rows)
        self.count(decisions=len(rows), slots=slots_each * len(rows), explored=explored)

    def request(self, route: str, path: str, status: int, seconds: float) -> None:
        self._seconds(route, status).observe(seconds)
        if status >= 400:
            if path.startswith("/v1/") and not path.startswith(_WATCHING):
                name = "failed" if status >= 500 else "refused"
                self.unsaved_errors[time.time() // MINUTE * MINUTE, name] += 1
                self.count(**{name: 1})
        elif route in _TIMED:
            self._latencies.append(seconds)

    def summary(self) -> dict[str, Any]:
        now = int(time.time()) // _BUCKET_SECONDS * _BUCKET_SECONDS
        first = max(min(self._buckets, default=now), now - _BUCKET_SECONDS * (_BUCKETS - 1))
        starts = range(min(first, now - 11 * _BUCKET_SECONDS), now + 1, _BUCKET_SECONDS)
        p50, p99 = (
            1000 * np.quantile(self._latencies, [0.5, 0.99]) if self._latencies else (None, None)
        )
        return {
            "bucket_seconds": _BUCKET_SECONDS,
            "buckets": [{"time": start, **self._buckets.get(start, {})} for start in starts],
            "latency_ms": {"p50": p50, "p99": p99},
        }
