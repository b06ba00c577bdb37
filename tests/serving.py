"""The service in this process, or real `palate serve` processes on loopback, for tests and benchmarks."""

import contextlib
import os
import signal
import subprocess
import sys
import urllib.parse

import httpx
from starlette.testclient import TestClient

from palate.service.app import create_app
from palate.service.settings import Settings
from palate.service.stored_model import whole
from palate.store.database import Store

ADMIN = {"authorization": "Bearer admin-secret"}


def in_process(model, store, **settings):
    settings = {"admin_key": "admin-secret", "refit_every": 0, **settings}
    app = create_app(Settings(str(model), str(store), **settings))
    return TestClient(app, base_url="http://127.0.0.1")


def served(store):
    """A store's recommender, whole."""
    with contextlib.closing(Store(str(store))) as opened:
        return whole(opened)[1]


def post(client, route, headers=None, **body):
    reply = client.post(f"/v1/{route}", json=body, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


def items(slate):
    return [entry["item"] for entry in slate["items"]]


def user_url(user):
    return "/v1/users/" + urllib.parse.quote(user, safe="")


def answers(client, user):
    return {a["item"]: a["value"] for a in client.get(user_url(user)).json()["feedback"]}


class Server:
    def __init__(self, *arguments, **environment):
        self.command = [sys.executable, "-m", "palate", "serve", *map(str, arguments)]
        self.environment = {**os.environ, "PALATE_ADMIN_KEY": "admin-secret", **environment}
        self.start()

    def start(self, port=0):
        self.process = subprocess.Popen(
            [*self.command, "--port", str(port)],
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
            start_new_session=True,
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.client.get("/health").raise_for_status()

    def post(self, route, headers=None, **body):
        reply = self.client.post(f"/v1/{route}", json=body, headers=headers)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, 9)
        self.process.wait()
        self.process.stdout.close()
        self.client.close()

    def restart(self):
        self.kill()
        self.start()

    @contextlib.contextmanager
    def stopped(self):
        self.kill()
        yield
        self.start(self.url.rpartition(":")[2])

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
