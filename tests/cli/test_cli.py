import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import palate


def test_fit_recommend_observe(run, ratings_csv):
    assert "a like is 4 or more" in run("fit", ratings_csv, "-o", "m.palate")
    first = json.loads(run("recommend", "m.palate", "ana", "-k", 3, "--json"))["items"][0]["item"]
    run("observe", "m.palate", "ana", first, 5)
    lines = run("recommend", "m.palate", "ana", "bo", "-k", 3, "--csv").splitlines()
    assert (lines[0], len(lines)) == ("user,rank,item,mean,std", 7)
    assert [line.split(",")[0] for line in lines if line.split(",")[2] == str(first)] == ["bo"]


def test_users_and_items_from_the_command_line(run, likes):
    likes.save("m")

    def answered(user):
        return [answer["item"] for answer in json.loads(run("history", "m", user, "--json"))]

    Path("new.csv").write_text("item,title,price\nn1,One,3\nn2,Two,4\n")
    assert "122" in run("add-items", "m", "new.csv")
    Path("new.csv").write_text("item,price\nn1,9\n")
    run("update-items", "m", "new.csv")
    assert "One" in run("recommend", "m", "ana", "--where", "price=9")
    assert "121" in run("remove-items", "m", "n1")
    for item in (1, 7):
        run("observe", "m", "visitor", item, 5)
    run("merge", "m", "visitor", "ana")
    run("retract", "m", "ana", 1)
    assert answered("ana") == [7]
    assert json.loads(run("explain", "m", "ana", 13, "--json"))[0]["item"] == 7
    assert len(run("similar", "m", 7, "-k", 4).splitlines()) == 5
    run("forget", "m", "ana")
    assert answered("ana") == answered("visitor") == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "missing.csv"],
        ["fit", "ratings.csv", "-o", "ratings.csv"],
        ["fit", "ratings.csv", "-o", "no/such/folder.palate"],
        ["fit", "ratings.csv", "--objective", "joy"],
        ["fit"],
        ["recommend", "ratings.csv", "ana"],
        ["observe", "missing.palate", "ana", "1", "5"],
        ["evaluate", "ratings.csv", "--policy", "best"],
    ],
)
def test_errors_are_one_line(run, ratings_csv, arguments):
    error = run(*arguments, fails=True)
    assert error.startswith("error: ") and error.count("\n") == 1


def test_ids_stay_text(run):
    Path("log.csv").write_text("user,item\na,=1+1\nb,[bold]x\x1b[2J\n")
    run("fit", "log.csv")
    assert ",'=1+1," in run("recommend", "model.palate", "new", "--csv")
    shown = run("recommend", "model.palate", "new")
    assert "[bold]x" in shown and "\x1b" not in shown


def test_commands_run_at_once_lose_no_answer(likes, tmp_path):
    likes.save(tmp_path / "m")
    command = [sys.executable, "-m", "palate", "observe", tmp_path / "m", "ana"]
    assert [
        job.wait() for job in [subprocess.Popen([*command, str(item), "5"]) for item in range(3)]
    ] == [0] * 3
    assert len(palate.load(tmp_path / "m").history("ana")) == 3


def test_try_takes_answers(run, likes, monkeypatch):
    likes.save("m.palate")
    monkeypatch.setattr(sys, "stdin", io.StringIO("5\nwhat\n9\n\nu\nq\n"))
    shown = run("try", "m.palate")
    assert shown.count("moved") == 4
    assert "Please type 1 to 5" in shown and "off the scale" in shown


def test_evaluate_prints_and_writes(run, ratings_csv):
    printed = run(
        "evaluate",
        ratings_csv,
        "--protocol",
        "open-catalogue",
        "--policy",
        "greedy,ucb:1",
        "--json",
    )
    assert json.loads(printed) == json.loads(Path("report.json").read_text())
    assert "ucb:1" in Path("report.html").read_text()


def test_demo(run, monkeypatch):
    monkeypatch.setattr(palate.synthetic, "world", partial(palate.synthetic.world, 100, 80))
    printed = run("demo")
    assert all(words in printed for words in ("Synthetic", "Passata", "Buy again", "you buy this"))
    assert "synthetic" in Path("report.html").read_text()
