"""A service's settings and limits."""

import functools
import ipaddress
from dataclasses import dataclass

from palate.errors import InputError

MAX_BODY_BYTES = 4 << 20
MAX_BATCH = 10_000
MAX_K = 100
MAX_LISTED = 100_000  # users' ids in a reply
MAX_USERS = 1000  # of a batch of slates, or an audience
MAX_ID_LENGTH = 500  # characters, which an index of PostgreSQL can hold in any script
MAX_CELLS = 2_000_000  # items times attribute names in a request
MAX_IDS = 20_000  # candidates, exclusions or arms in a request


@dataclass(frozen=True)
class Settings:
    model: str
    store: str
    host: str = "127.0.0.1"
    policy: str | None = None
    api_key: str | None = None
    admin_key: str | None = None
    rest: float = 600.0  # seconds for which a shown item is not shown again
    random_share: float = 0.05
    refit_every: float = 3600.0  # 0 for never
    retention: float = 30 * 86_400.0  # of decisions
    snapshot_every: int = 100_000  # events
    ray: str | None = None  # the cluster that refits run on
    force: bool = False  # take over a store that has moved on from the file, or has other items

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise InputError(
                f"serving on {self.host} needs an API key; set PALATE_API_KEY, or use 127.0.0.1"
            )
        if self.admin_key and self.admin_key == self.api_key:
            raise InputError("the admin key must differ from the API key")
        if not 0 <= self.random_share <= 1:
            raise InputError(f"the random share must be from 0 to 1, not {self.random_share}")
        if not (self.rest >= 0 and self.refit_every >= 0 and self.retention > 0):
            raise InputError("durations cannot be negative, and the retention must be above 0")


@functools.lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
