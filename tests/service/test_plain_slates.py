"""Slates that are ranked in groups are those that the library gives, one by one."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from serving import in_process, items, post

from palate.policies import Mixed
from palate.service.slate_queue import SlateQueue
from palate.store.database import Store


@pytest.mark.parametrize(
    "options", [{}, {"k": 25}, {"repeats": True, "where": {"price": {"min": 2}}}]
)
def test_they_are_the_librarys(grocer, options, tmp_path, monkeypatch):
    grocer.save(tmp_path / "model")
    finish, grouped, k = SlateQueue._finish, [], options.get("k", 3)
    monkeypatch.setattr(SlateQueue, "_finish", lambda *given: (grouped.append(1), finish(*given)))
    users, options = [*map(str, grocer.users[:20]), "new", "newer"] * 2, {"k": k, **options}
    with (
        in_process(tmp_path / "model", tmp_path / "db", random_share=0.3) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = list(
            pool.map(lambda user: post(client, "recommend", user=user, **options), users)
        )
    assert grouped
    shown, replies = {user: [] for user in users}, {one["decision"]: one for one in replies}
    for row in sorted(Store(str(tmp_path / "db")).decisions(), key=lambda row: row.time):
        served, policy = replies.pop(row.id), Mixed(grocer.policy, 0.3)
        slate = grocer.recommend(
            row.user, policy=policy, id=row.id, exclude=shown[row.user], **options
        )
        assert items(served) == slate.items == row.shown
        assert json.loads(row.context) == options
        for name in ("mean", "std", "propensity"):
            assert_allclose([one[name] for one in served["items"]], getattr(slate, name), rtol=1e-4)
        assert_allclose(json.loads(row.propensities), slate.propensity)
        shown[row.user] += slate.items
    assert not replies


def test_one_users_requests_at_once_repeat_nothing(serve):
    with serve() as client, ThreadPoolExecutor(8) as pool:
        pages = pool.map(lambda _: items(post(client, "recommend", user=3, k=4)), range(8))
        assert len({item for page in pages for item in page}) == 32
