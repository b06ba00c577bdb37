import contextlib
import gc
import os
from pathlib import Path

import hypothesis
import numpy as np
import polars as pl
import pytest
import threadpoolctl
from postgres import INITDB, running
from serving import in_process

import palate
from palate.cli import main
from palate.data import text
from palate.service import jobs
from palate.store.database import Store

# The tests' models are tiny, so compiling them well, or spinning threads for them, only costs time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("RAY_worker_niceness", "0")  # or other tests starve its workers
threadpoolctl.threadpool_limits(1, "blas")
gc.set_threshold(100_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick_refits(monkeypatch):
    """A service in this process refits here, which saves seconds. Real servers, and Ray, start a process."""
    apart = jobs.Apart.run

    def run(self, job, settings, *more):
        if settings.ray:
            return apart(self, job, settings, *more)
        with contextlib.closing(Store(settings.store)) as store:
            return job(store, settings)

    monkeypatch.setattr(jobs.Apart, "run", run)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PALATE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are not here; set PALATE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def sentence_model():
    name = "Xenova/all-MiniLM-L6-v2"
    try:
        text.sentence_model(name)
    except palate.InputError as error:
        if "Hugging Face did not give it" not in str(error):
            raise
        pytest.skip(str(error))
    return name


@pytest.fixture(scope="session")
def fitted_grocer():
    export = pl.DataFrame(palate.synthetic.orders())
    products = (
        export.select("sku", "name", "aisle", "brand", "price", "added").unique("sku").sort("sku")
    )
    return palate.Recommender().fit(export, items=products)


@pytest.fixture
def grocer(fitted_grocer):
    return fitted_grocer.copy()


@pytest.fixture(scope="session")
def world():
    return palate.synthetic.world(users=300, items=120)


@pytest.fixture(scope="session")
def fitted(world):
    return {aim: palate.Recommender(aim).fit(world.log) for aim in ("like", "rating")}


@pytest.fixture(params=["like", "rating"])
def rec(request, fitted):
    return fitted[request.param].copy()


@pytest.fixture
def likes(fitted):
    return fitted["like"].copy()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ratings_csv(world, tmp_path):
    rows = zip(world.log.users, world.log.items, world.log.ratings, strict=True)
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in rows))
    return path


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in a scratch folder. Returns what it printed, or its error if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        return err if fails else out

    return run


@pytest.fixture
def read(tmp_path):
    """Read some text as a saved log."""

    def read(text, **options):
        (tmp_path / "log.csv").write_text(text, "utf-8")
        return palate.read(tmp_path / "log.csv", **options)

    return read


@pytest.fixture(scope="session")
def postgres():
    if not INITDB:
        pytest.skip("PostgreSQL is not installed")
    with running() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    return (
        str(tmp_path / "store.db")
        if request.param == "sqlite"
        else request.getfixturevalue("postgres").database()
    )


@pytest.fixture
def model(likes, tmp_path):
    likes.save(tmp_path / "model.palate")
    return tmp_path / "model.palate"


@pytest.fixture
def bandit_model(tmp_path):
    palate.Bandit(["a", "b"]).save(tmp_path / "bandit.palate")
    return tmp_path / "bandit.palate"


@pytest.fixture
def serve(model, store):
    """The application in this process, as a context manager."""

    def serve(model=model, **settings):
        return in_process(model, store, **settings)

    return serve
