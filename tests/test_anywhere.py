"""Palate starts in containers, under cron, in forked workers and on old terminals."""

import csv
import io
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import palate

posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and fork")
USE_A_KERNEL = (
    "import palate, numpy; from palate.gaussian import from_precision as kernel; palate.Recommender();"
    "kernel(numpy.eye(2), numpy.zeros(2)); print(sum(kernel.stats.cache_hits.values()))"
)


def python(code, *arguments, **environment):
    own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=own | environment, timeout=300)


@pytest.fixture
def installed(tmp_path):
    source = Path(palate.__file__).parent
    return shutil.copytree(
        source, tmp_path / "palate", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_with_nowhere_to_keep_kernels(installed, tmp_path):
    # A file in a folder's place stops root too.
    for folder in (installed, *filter(Path.is_dir, installed.rglob("*"))):
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(installed / "__pycache__")
    )
    assert int(python(USE_A_KERNEL, PYTHONPATH=str(tmp_path), **nowhere)) == 0


def test_another_versions_kernels_are_not_used(installed, tmp_path):
    hits = [int(python(USE_A_KERNEL, PYTHONPATH=str(tmp_path))) for _ in range(2)]
    with (installed / "errors.py").open("a") as file:
        file.write("# A later version.\n")
    assert [hits[1] > 0, hits[0], int(python(USE_A_KERNEL, PYTHONPATH=str(tmp_path)))] == [
        True,
        0,
        0,
    ]


@posix
@pytest.mark.parametrize("umask", [0o022, 0o027, 0o077])
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(likes, tmp_path, umask):
    path, before = tmp_path / "model", os.umask(umask)
    try:
        likes.save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o666 & ~umask
        path.chmod(0o660)
        likes.save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
    finally:
        os.umask(before)


FORKING = """
import os, signal, sys, threading, palate
rec, bandit = palate.load(sys.argv[1]), palate.Bandit(["a", "b"])

def use():
    slate = rec.recommend("ana", policy="epsilon-greedy")
    return slate.mean, slate.propensity, bandit.choose().mean

def forever(work):
    while True:
        work()

use(), rec.refit()
for work in (use, use, rec.refit):
    threading.Thread(target=forever, args=[work], daemon=True).start()
for turn in range(20):
    if not (child := os.fork()):
        signal.alarm(60)
        use(), turn % 5 or rec.refit()
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        break
print(status, flush=True)
os._exit(0)
"""


@posix
def test_forking_while_other_threads_work(model):
    assert int(python(FORKING, model)) == 0


def test_output_in_an_encoding_that_lacks_an_id(tmp_path):
    rec = palate.Recommender()
    rec.add_items(["日本🎌"])
    rec.save(tmp_path / "model")

    def printed(*options):
        command = "recommend", tmp_path / "model", "ana", *options
        return python("import palate.cli; palate.cli.main()", *command, PYTHONIOENCODING="cp1252")

    assert rb"\u65e5\u672c" in printed()
    assert json.loads(printed("--json").decode("cp1252"))["items"][0]["item"] == "日本🎌"
    assert next(csv.DictReader(io.StringIO(printed("--csv").decode())))["item"] == "日本🎌"
