"""Real `palate serve` processes on loopback, for tests and benchmarks."""

import os
import subprocess
import sys

import httpx

ADMIN = {"authorization": "Bearer admin-secret"}


class Server:
    def __init__(self, *arguments, **environment):
        self.command = [sys.executable, "-m", "palate", "serve", *map(str, arguments)]
        self.environment = {**os.environ, "PALATE_ADMIN_KEY": "admin-secret", **environment}
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [*self.command, "--port", "0"],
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
        self.process.communicate()
        self.client.close()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
