"""The operations by which running programs share results and first-call checks, and follow changes to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import RootModel

from shapetune.client import errors
from shapetune.client.operations import Operation, Request, body_of, key_path, parse
from shapetune.error_codes import Code
from shapetune.protocol import messages
from shapetune.tuning.key import format_key


def published(subject: messages.Subject) -> Operation[messages.Published | None]:
    response = yield Request("GET", "/v1/results", params=subject.model_dump())
    return None if response.status_code == 404 else parse(messages.Published, response)


def checks(subject: messages.Subject) -> Operation[messages.Checks]:
    """What clients' first calls have found at this key."""
    return parse(messages.Checks, (yield Request("GET", "/v1/checks", params=subject.model_dump())))


def report_checks(
    subject: messages.Subject, checks: Sequence[messages.FirstCall]
) -> Operation[list[messages.Rejected]]:
    """Up to `MAX_CHECKS` of them. Returns all of the key's rejections."""
    body = body_of(messages.CheckReport, subject.model_dump() | {"checks": checks})
    return parse(RootModel[list[messages.Rejected]], (yield Request("POST", "/v1/checks", body))).root


def lease(subject: messages.Subject, holder: str, release: bool = False) -> Operation[messages.Lease]:
    body = subject.model_dump() | {"holder": holder, "release": release}
    return parse(messages.Lease, (yield Request("POST", "/v1/leases", body)))


def publish(
    subject: messages.Subject, result: messages.Published, holder: str | None = None
) -> Operation[messages.Published]:
    body = subject.model_dump() | {"holder": holder, "result": result.model_dump(mode="json", exclude_defaults=True)}
    return parse(messages.Published, (yield Request("PUT", "/v1/results", body)))


def updates(since: int | None) -> Operation[messages.Updates]:
    return parse(messages.Updates, (yield Request("GET", "/v1/updates", params={"since": since})))


def stored_ranking(subject: messages.Subject, shape: Mapping[str, Any] | None) -> Operation[messages.Ranking | None]:
    """Unlike `operations.ranking`, this raises `NotFound` for a key whose winner is outdated."""
    params = {"device": subject.device, "version": subject.version, "shape": format_key(shape) if shape else None}
    try:
        return parse(messages.Ranking, (yield Request("GET", key_path(subject.set, subject.key), params=params)))
    except errors.NotFound as error:
        if error.code == Code.NOT_TUNED:
            return None
        raise
