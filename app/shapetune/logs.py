"""The log format of every service process."""

import logging


def configure(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("shapetune").setLevel(level.upper())
    # DBOS logs each of its migrations, unless it finds a level set already.
    logging.getLogger("dbos").addFilter(lambda record: record.levelno >= logging.WARNING)
