"""A real `shapetune serve` in a child process, for the tests and the benchmarks."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil

import shapetune as st

TOKEN = "token-for-tests"


def users_settings():
    """The variables that could lead to the user's own service and data."""
    return [name for name in os.environ if name.startswith("SHAPETUNE_") and name != "SHAPETUNE_LOCKS"]


def clean_environment(home, **settings):
    """Keeps a process away from the user's own service and data."""
    hidden = users_settings()
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    return (
        inherited
        | {"XDG_DATA_HOME": str(home), "XDG_CACHE_HOME": f"{home}/cache"}
        | {name: str(value) for name, value in settings.items()}
    )


class Service:
    def __init__(self, folder, *options, command="serve", prefix=(), **environment):
        self.data = folder / "data"
        self.log = folder / "log"
        self.environment = clean_environment(folder / "home", **{"SHAPETUNE_TOKEN": TOKEN} | environment)
        port = ["--port=0"] if command == "serve" else []
        self._command = [*prefix, sys.executable, "-m", "shapetune", command, *port, f"--data={self.data}", *options]
        self._serves = command == "serve"
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        if self._serves:
            greeting = self.process.stdout.readline()
            assert greeting, self.log.read_text()
            self.url = greeting.split()[-1]
            self.client = st.Client(self.url, TOKEN)
            headers = {"Authorization": f"Bearer {TOKEN}"}
            self.http = httpx.Client(base_url=self.url, headers=headers, timeout=150, trust_env=False, verify=False)

    def stop(self):
        if self._serves:
            self.client.close()
            self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=60)

    def kill(self):
        """As a host that loses power: with no chance to tidy up."""
        for process in [psutil.Process(self.process.pid), *self.descendants("shapetune.server.worker")]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()

    def events(self, last=0):
        """Its log, given SHAPETUNE_LOG_FORMAT=json."""
        lines = [line for line in self.log.read_text().splitlines() if line[:1] + line[-1:] == "{}"]
        return [json.loads(line) for line in lines[-last:]]

    def restart(self):
        self.stop()
        self.start()

    def descendants(self, named=""):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if named in child.cmdline() or not named:
                    found.append(child)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
