"""A worker process. Its supervisor sends one line of JSON, and closes standard input to stop it."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from shapetune.server import logs
from shapetune.server.sandbox.secret_files import secret_files
from shapetune.server.settings import Settings
from shapetune.server.worker.device_session import DeviceSession, Unusable
from shapetune.server.worker.supervisor import HEALTHY


def _report_health(is_healthy: Callable[[], bool]) -> None:
    """Tell the supervisor, each second, whether the heartbeat is reaching the store."""
    with suppress(OSError):
        while True:
            os.write(sys.stdout.fileno(), HEALTHY if is_healthy() else b"-")
            time.sleep(1)


def main() -> int:
    order = json.loads(sys.stdin.readline())
    settings = Settings(**order["settings"])
    logs.configure(settings.log_level, settings.log_format)
    secrets = secret_files(settings)
    with ThreadPoolExecutor(1) as thread:
        setting_up = thread.submit(DeviceSession, order["ordinal"], settings.data, secrets, settings.binary_cache_bytes)
        # These take as long to import as the device session takes to set up.
        from shapetune.server.store.database import open_database
        from shapetune.server.worker.loop import Worker
        from shapetune.server.worker.rounds import Rounds
    Rounds.seed = settings.search_seed
    try:
        device_session = setting_up.result()
    except Unusable as error:
        print(json.dumps({"unusable": str(error)}), flush=True)
        return 1
    with closing(device_session):
        engine = open_database(settings.database_url, for_worker=True)
        with closing(Worker(order["name"], settings, engine, device_session)) as worker:
            print(json.dumps({"device": device_session.device_id}), flush=True)
            threading.Thread(target=_report_health, args=(lambda: worker.is_healthy,), daemon=True).start()
            worker.serve(stop=sys.stdin.fileno())
    return 0


if __name__ == "__main__":
    try:
        code = main()
    except BaseException:
        logging.getLogger("shapetune.server.worker").exception("the worker stopped")
        code = 1
    os._exit(code)  # a job that was requeued still holds one of DBOS's threads
