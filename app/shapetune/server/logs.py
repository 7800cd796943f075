"""The log format of every service process: a line of text, or of JSON, for each event.

log.info("tuned", extra=fields(job=job, seconds=0.4))
"""

import json
import logging
from datetime import UTC, datetime
from typing import Any


def fields(**values: object) -> dict[str, Any]:
    return {"fields": values}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Quoted, so that what a kernel printed cannot pass for a line of ours.
        pairs = (f" {name}={json.dumps(value)}" for name, value in getattr(record, "fields", {}).items())
        return f"{self.formatTime(record)} {record.levelname} {record.message}{''.join(pairs)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        event = {"time": time, "level": record.levelname.lower(), "pid": record.process, "message": record.getMessage()}
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(event | getattr(record, "fields", {}) | trace)


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk is no reason to print to it
    logging.getLogger("shapetune").setLevel(level.upper())
    # DBOS logs each of its migrations, unless it finds a level set already, and adds a handler if it finds none.
    queue = logging.getLogger("dbos")
    queue.addFilter(lambda record: record.levelno >= logging.WARNING)
    queue.addHandler(handler)
    queue.propagate = False
