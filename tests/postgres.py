"""A real PostgreSQL on loopback, for tests and benchmarks."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ.get('PATH')}:/usr/sbin")
# Neither program will run as root.
OWNER = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """A private server on a free loopback port."""

    def __init__(self, programs, folder):
        self.port = free_port()
        self.programs, self.folder, self.names = programs, folder, itertools.count()
        self.run("initdb", "--no-sync", "-A", "trust", "-U", "palate", "-D", folder)
        self.start()

    def run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, *arguments],
            user=OWNER,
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

    @contextlib.contextmanager
    def pooled(self, url):
        """The URL of PgBouncer in transaction mode, in front of one of this server's databases."""
        port, settings = free_port(), Path(self.folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=palate\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\n"
        )
        with subprocess.Popen([PGBOUNCER, "-q", settings], user=OWNER, cwd="/") as pooler:
            try:
                while pooler.poll() is None and not listens(port):
                    time.sleep(0.02)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def database(self):
        name = f"store{next(self.names)}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "palate", name)
        return f"postgresql://palate@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        if OWNER:
            shutil.chown(folder, OWNER)
        server = Postgres(Path(INITDB).parent, folder)
        try:
            yield server
        finally:
            server.stop()
