"""A real PostgreSQL of one's own, on a Unix socket, for the tests and the benchmarks."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil
import sqlalchemy as sa

_DEBIAN = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
INITDB = shutil.which("initdb", path=os.pathsep.join([*map(str, _DEBIAN), os.environ["PATH"]]))


class Postgres:
    """`durable` has it flush its commits, as a real one does."""

    def __init__(self, folder, durable=False):
        self._folder, self._options = folder, f"-c listen_addresses= -k {folder} -c fsync={'on' if durable else 'off'}"
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self._url = sa.URL.create("postgresql+psycopg", "tester", database="postgres", query={"host": str(folder)})
        folder.mkdir(exist_ok=True)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._options)

    def stop(self):
        """Like a crash, and whether or not it still runs."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=False)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with sa.create_engine(self._url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return self._url.set(drivername="postgresql", database=name).render_as_string()

    def process(self):
        return psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))

    def _run(self, program, *arguments, check=True):
        command = [Path(INITDB).with_name(program), "-D", self._folder / "data", *arguments]
        errors = None if check else subprocess.DEVNULL
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=check, stdout=subprocess.DEVNULL, stderr=errors
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
