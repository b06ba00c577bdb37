"""A real PostgreSQL on loopback, for tests and benchmarks."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))


class Postgres:
    """A private server on a free loopback port."""

    def __init__(self, programs, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.programs, self.folder, self.names = programs, folder, itertools.count()
        self.run("initdb", "--no-sync", "-A", "trust", "-U", "palate", "-D", folder)
        self.start()

    def run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(
            [self.programs / program, *arguments],
            user=user,
            cwd="/",
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def start(self):
        self.run(
            "pg_ctl",
            "-D",
            self.folder,
            "-w",
            "-l",
            f"{self.folder}/log",
            "-o",
            f"-p {self.port} -h 127.0.0.1 -k ''",
            "start",
        )

    def stop(self):
        self.run("pg_ctl", "-D", self.folder, "-m", "immediate", "stop")

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def database(self):
        name = f"store{next(self.names)}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "palate", name)
        return f"postgresql://palate@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        server = Postgres(Path(INITDB).parent, folder)
        try:
            yield server
        finally:
            server.stop()
