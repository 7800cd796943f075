"""Each thing that a client can do, as a generator of requests, so that `Client` and `AsyncClient` share it."""

import hashlib
import operator
import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from shapetune.client import errors
from shapetune.client.arrays import element_strides
from shapetune.client.upload import Upload
from shapetune.error_codes import Code
from shapetune.protocol import messages
from shapetune.spec.errors import SpecError, invalid
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.key import format_key

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
_LONG_POLL = 10.0
_PROGRESS_POLL = 0.25
_PAGE = 1000


@dataclass(frozen=True)
class Shape:
    """Stands for an array in a request. With no dtype it has the set's own, or float32. `strides` are in elements."""

    shape: Sequence[int]
    dtype: Any = None
    strides: Sequence[int] | None = None


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    json: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    wait: float = 0  # seconds that the service may hold the reply
    upload: Upload | None = None  # arrays, which follow the JSON


Operation = Generator[Request, httpx.Response, T]


def register(
    source: str | os.PathLike[str] | Mapping[str, Any], *, current: bool = True
) -> Operation[messages.Registration]:
    """Register a set, from a JSON or TOML file or a mapping, and make that version `current`."""
    try:
        document = dict(source) if isinstance(source, Mapping) else read_set(Path(source))
    except SpecError as error:
        raise errors.refusal(error) from None
    if not isinstance(document.get("name"), str) or not document["name"]:
        raise errors.invalid_request("name", "a set needs one")
    request = Request("PUT", f"/v1/sets/{segment(document['name'])}", document, {} if current else {"current": False})
    return parse(messages.Registration, (yield request))


def get_set(name: str, *, version: str | None = None) -> Operation[messages.StoredSet]:
    """A set as it is stored: the current version, or the one named."""
    return parse(messages.StoredSet, (yield Request("GET", f"/v1/sets/{segment(name)}", params={"version": version})))


def tune(
    set: str,
    inputs: Mapping[str, Any] | None = None,
    /,
    *,
    device: str | None = None,
    version: str | None = None,
    scalars: Mapping[str, float] | None = None,
    cache: messages.Cache | None = None,
    force: bool = False,
    budget: messages.BudgetChoice = None,
    own_build: bool = False,
    check_provisional: bool = False,
    data: Any = None,
    timeout: float | None = 600,
    on_progress: Callable[[messages.Job], None] | None = None,
    **arguments: Any,
) -> Operation[messages.Job]:
    """The finished job for these arrays, `Shape`s and scalars. Only shapes and dtypes are sent, unless `data` is
    True: then the input arrays are sent too, candidates are timed and checked on them, and the job's end deletes them.

    `inputs` is for arguments that are named like one of the options. Raises `TuneFailed`, or `TuneTimeout`
    after `timeout` seconds. `budget` is a `Budget` or "exhaustive", for rounds that are too big to race whole.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    arguments, upload = {**(inputs or {}), **arguments, **(scalars or {})}, None
    if isinstance(data, bool):
        stored = yield from get_set(set, version=version)
        version = stored.version
        arguments, upload = _with_data(KernelSet.stored(stored.document, version), arguments, data)
    elif data is not None:
        arguments["data"] = data  # the set's own argument of that name

    def patience() -> float:
        return patience_until(deadline, on_progress is not None)

    options: dict[str, Any] = {
        "device": device,
        "version": version,
        "cache": cache,
        "force": force,
        "budget": budget,
        "own_build": own_build,
        "check_provisional": check_provisional,
        "wait": patience(),
    }
    body, path = tune_body(set, arguments, options), "/v1/tune"
    if upload:
        checked((yield Request("POST", "/v1/plan", body)))  # a mistake shows before anything large is sent
        body, path = body | {"data": list(upload.dtypes)}, "/v1/tune/data"
    state = parse(messages.Job, (yield Request("POST", path, body, wait=options["wait"], upload=upload)))
    while state.status in messages.ACTIVE:
        if on_progress:
            on_progress(state)
        if not patience():
            why = f": {state.detail}" if state.detail else ""
            raise errors.TuneTimeout(f"job {state.job} is still {state.status} after {timeout} s{why}", state)
        state = yield from job(state.job, wait=patience())
    if state.status != "done":
        raise errors.TuneFailed(f"{set} at {state.key}: {state.detail}", state)
    return state


def _with_data(kernel_set: KernelSet, arguments: dict[str, Any], data: bool) -> tuple[dict[str, Any], Upload | None]:
    """The arguments, and what `data=True` sends: the arrays that a kernel reads."""
    spec = kernel_set.spec
    if "data" not in arguments and any(arg.name == "data" and arg.is_free for arg in spec.scalars):
        return arguments | {"data": data}, None
    if not data:
        return arguments, None
    inputs = [arg.name for arg in spec.arrays if arg.role in ("in", "inout")]
    given = {name: arguments[name] for name in inputs if not isinstance(arguments.get(name, ()), Shape | tuple)}
    if not given:
        raise errors.invalid_request(
            "data", f"there is no array to send; give one for {' or '.join(inputs) or 'an input'}"
        )
    upload = Upload(given)
    forms = {name: Shape(array.shape, upload.dtypes[name], element_strides(array)) for name, array in given.items()}
    return arguments | forms, upload


def plan(
    set: str,
    inputs: Mapping[str, Any] | None = None,
    /,
    *,
    device: str | None = None,
    version: str | None = None,
    **arguments: Any,
) -> Operation[messages.Plan]:
    """The key and the rounds that a tune would have. Nothing runs."""
    body = tune_body(set, {**(inputs or {}), **arguments}, {"device": device, "version": version})
    return parse(messages.Plan, (yield Request("POST", "/v1/plan", body)))


def ranking(
    set: str,
    key: str | Mapping[str, Any],
    *,
    device: str | None = None,
    version: str | None = None,
    dims: Mapping[str, float] | None = None,
    shape: Mapping[str, Any] | None = None,
) -> Operation[messages.Ranking | None]:
    """A key's checked candidates, fastest first, or None if it is not tuned. This never tunes or waits. With a
    miss the service notes `shape`, for a sweep to tune."""
    path = key_path(set, key)
    params = {"device": device, "version": version, "dims": format_key(dims) if dims else None}
    params["shape"] = format_key(shape) if shape else None
    try:
        return parse(messages.Ranking, (yield Request("GET", path, params=params)))
    except errors.NotFound as error:
        if error.code in (Code.NOT_TUNED, Code.OUTDATED):
            return None
        raise


def winner(
    set: str,
    key: str | Mapping[str, Any],
    *,
    device: str | None = None,
    version: str | None = None,
    dims: Mapping[str, float] | None = None,
) -> Operation[messages.Winner | None]:
    """The fastest candidate that serves every shape of the key, or with `dims` that one shape. None if it
    is not tuned. This never tunes or waits."""
    found = yield from ranking(set, key, device=device, version=version, dims=dims)
    return found.winner if found else None


def job(job: str, *, wait: float = 0) -> Operation[messages.Job]:
    """A job, after waiting up to `wait` seconds for it to end."""
    return parse(messages.Job, (yield Request("GET", f"/v1/jobs/{segment(job)}", params={"wait": wait}, wait=wait)))


def cancel(job: str) -> Operation[messages.Job]:
    """Cancel a job, for everyone who waits on it."""
    return parse(messages.Job, (yield Request("DELETE", f"/v1/jobs/{segment(job)}")))


def devices(*, limit: int | None = None, offset: int = 0) -> Operation[list[messages.Device]]:
    """Every device that has served, the most recently started first."""
    return (yield from pages(messages.Device, "/v1/devices", limit, offset))


def pages(model: type[M], path: str, limit: int | None = None, offset: int = 0, **params: Any) -> Operation[list[M]]:
    items: list[M] = []
    while True:
        size = _PAGE if limit is None else min(_PAGE, limit - len(items))
        response = yield Request("GET", path, params={**params, "limit": size, "offset": offset + len(items)})
        items += (page := parse(RootModel[list[model]], response).root)  # type: ignore[valid-type]
        if len(page) < size or len(items) == limit:
            return items


def key_path(set: str, key: str | Mapping[str, Any]) -> str:
    if key == "":
        raise errors.invalid_request("key", "it is empty; a key with no fields is written _")
    return f"/v1/winners/{segment(set)}/{segment(key if isinstance(key, str) else format_key(key))}"


def patience_until(deadline: float, is_watched: bool) -> float:
    """How long the service may hold the next reply."""
    return max(0.0, min(_PROGRESS_POLL if is_watched else _LONG_POLL, deadline - time.monotonic()))


def tune_body(set: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    forms = {name: form_of(name, value) for name, value in arguments.items()}
    inputs = {name: form for name, form in forms.items() if isinstance(form, dict)}
    scalars = {name: form for name, form in forms.items() if name not in inputs}
    return body_of(messages.TuneRequest, {"set": set, "inputs": inputs, "scalars": scalars, **options})


def form_of(name: str, value: Any) -> Any:
    """A number as it is, and an array as its shape, its dtype and any unusual strides."""
    if isinstance(value, bool | int | float):
        return value
    if type(value).__module__ == "numpy" and not hasattr(value, "__len__"):
        return value.item()
    try:
        shape = [operator.index(size) for size in (value if isinstance(value, tuple) else value.shape)]
    except (AttributeError, TypeError):
        problem = f"expected an array, a Shape of integers or a number, not {value!r:.80}"
        raise errors.invalid_request(name, problem) from None
    strides = value.strides if isinstance(value, Shape) else element_strides(value)
    form = {"shape": shape, "dtype": dtype_name(getattr(value, "dtype", None))}
    return form if strides is None else form | {"strides": list(strides)}


def body_of(model: type[BaseModel], fields: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return model.model_validate(fields).model_dump(exclude_defaults=True)
    except ValidationError as error:
        raise errors.refusal(invalid(error.errors())) from None


def dtype_name(dtype: Any) -> str | None:
    """For a name, a NumPy, CuPy or PyTorch dtype, or a scalar type."""
    return None if dtype is None else str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def segment(text: str) -> str:
    """Keeps a name inside its own part of the path, even one such as `..`."""
    try:
        quoted = quote(text, safe="=,")
    except UnicodeEncodeError:
        raise errors.invalid_request("", f"{text!r:.80} is not valid Unicode") from None
    return quoted.replace(".", "%2E") if text.strip(".") == "" else quoted


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        error = messages.Error.model_validate_json(response.content)
    except ValidationError:
        detail = f"{response.url.host} answered {response.status_code}: {response.text[:200]}"
        error = messages.Error(detail=detail, code=Code.INTERNAL, field=None)
    hint = " (set SHAPETUNE_TOKEN)" if response.status_code == 401 else ""
    raise errors.for_status(response.status_code, error.detail + hint, error.code, error.field)


def parse(model: type[M], response: httpx.Response) -> M:
    try:
        return model.model_validate_json(checked(response).content)
    except ValidationError:
        detail = f"{response.url} is not answering as shapetune"
        raise errors.ServiceError(detail, response.status_code, Code.INTERNAL) from None


def binary(digest: str) -> Operation[bytes]:
    code = checked((yield Request("GET", f"/v1/binaries/{segment(digest)}"))).content
    if hashlib.sha256(code).hexdigest() != digest:
        raise errors.ServiceError(
            f"the binary that the service sent does not have the digest {digest}", 200, Code.INTERNAL
        )
    return code
