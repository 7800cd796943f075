"""Whether an exported store holds only what a service could have written, and so can later read and prune.

Each check raises `SpecError`, whose field names the table and the row.
"""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Annotated, Any, get_args

import sqlalchemy as sa
from cachetools.func import lru_cache
from pydantic import FailFast, StrictFloat, TypeAdapter, ValidationError

from shapetune.protocol import messages
from shapetune.protocol.transfers import Imported, Value
from shapetune.server.store import records
from shapetune.server.store.models import Base, BinaryRow, DeviceRow, SetRow, SetVersionRow
from shapetune.spec.dtypes import dtype_named
from shapetune.spec.errors import SpecError, invalid
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.properties import Properties
from shapetune.tuning.key import parse_key
from shapetune.tuning.outcome import Status

Fields = dict[str, Any]
# No request's body, of 8 MiB, makes more.
_LONGEST_TEXT = 32 * 2**20
_MOST_JSON_VALUES = 4 * 2**20
_STORED_AS: dict[type, tuple[type, ...]] = {bool: (int,), float: (int, float)}


def check_before_migrating(connection: sa.Connection) -> None:
    """That reading any one value, as a migration may, takes bounded memory and runs none of the file's SQL."""
    inspector = sa.inspect(connection)
    if connection.scalar(sa.text("SELECT count(*) FROM sqlite_master WHERE type IN ('view', 'trigger')")):
        raise SpecError("", "it has views or triggers")
    for table in inspector.get_table_names():
        for name in (column["name"] for column in inspector.get_columns(table)):
            value: sa.ColumnElement[Any] = sa.column(name)
            unmarked = value
            for mark in ",[{":
                unmarked = sa.func.replace(unmarked, mark, "")
            size = sa.func.length(value)
            is_long_text = (sa.func.typeof(value) == "text") & (size > _MOST_JSON_VALUES)
            is_too_large = (size > _LONGEST_TEXT) | (size - sa.func.length(unmarked) > _MOST_JSON_VALUES)
            if connection.scalar(sa.select(1).select_from(sa.table(table)).where(is_long_text, is_too_large).limit(1)):
                raise SpecError(f"{table}.{name}", "it has a value that is larger than any that a service stores")


def check(connection: sa.Connection, models: list[type[Base]]) -> None:
    """A row at a time. `models` are in an order that has each after those that it points at."""
    rules = _Rules(connection)
    for table in (Base.metadata.tables[model.__tablename__] for model in models):
        _check_references(connection, table)
        rule: Callable[[Fields], object] = getattr(rules, table.name, lambda _: None)
        raw = sa.table(table.name, *(sa.column(column.name) for column in table.c))
        query = sa.select(raw).order_by(raw.c.get("version"))  # so that each set is parsed once
        for stored in connection.execute(query):
            try:
                rule({column.name: _decoded(column, value) for column, value in zip(table.c, stored, strict=True)})
            except (ValueError, TypeError) as error:
                row = ", ".join(f"{stored._mapping[column.name]!s:.80}" for column in table.primary_key)
                cause = invalid(error.errors()) if isinstance(error, ValidationError) else error
                raise SpecError(f"{table.name} ({row})", f"{cause!s:.500}") from None


def _check_references(connection: sa.Connection, table: sa.Table) -> None:
    for key in table.foreign_keys:
        missing = sa.select(key.parent).where(key.parent.is_not(None), ~sa.exists().where(key.column == key.parent))
        if (name := connection.scalar(missing.limit(1))) is not None:
            raise SpecError(f"{table.name}.{key.parent.name}", f"{key.column.table.name} has no row {name!r:.80}")


def _decoded(column: sa.Column[Any], value: Any) -> Any:
    """SQLite lets a column hold any type."""
    if value is None and column.nullable:
        return None
    if isinstance(column.type, sa.JSON):
        try:
            decoded = json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise SpecError(column.name, f"it is not valid JSON: {error}") from None
        kind = dict if column.type.none_as_null else list
        _require(isinstance(decoded, kind), column.name, f"expected a JSON {'object' if kind is dict else 'list'}")
        return decoded
    kind = column.type.python_type
    is_right = isinstance(value, _STORED_AS.get(kind, kind)) and (kind is not bool or value in (0, 1))
    if not is_right or (kind is float and not math.isfinite(value)):
        raise SpecError(column.name, f"expected {kind.__name__}, not {value!r:.60}")
    return value


class _Rules:
    """What a row must be, beyond its columns' types. Each public method is named for its table."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._kernel_set = lru_cache(8)(self._read_set)
        self._has_binary = lru_cache(4096)(lambda digest: self._has(BinaryRow.digest == digest))
        self._is_measured = lru_cache(256)(lambda id: self._has(DeviceRow.id == id, DeviceRow.last_started_at > 0))
        self._samples = TypeAdapter(Annotated[list[StrictFloat], FailFast()])
        self._trials = TypeAdapter(
            Annotated[list[tuple[str | None, Annotated[list[Value], FailFast()], StrictFloat | None]], FailFast()]
        )
        self._properties = TypeAdapter(Properties)

    def binaries(self, row: Fields) -> None:
        _require(hashlib.sha256(row["code"]).hexdigest() == row["digest"], "digest", "it is not the hash of the code")

    def changes(self, row: Fields) -> None:
        messages.Change(**row, set=row["name"])

    def devices(self, row: Fields) -> None:
        _require(all(isinstance(part, str) for part in row["toolchain"].values()), "toolchain", "expected text")
        if row["properties"] or row["last_started_at"]:
            self._properties.validate_json(json.dumps(vars(Properties(**row["properties"]))), strict=True)

    def faults(self, row: Fields) -> None:
        Status(row["status"])
        self._check_shape(row)

    def imported_tunes(self, row: Fields) -> None:
        params = Imported(id=row["id"], set=row["name"], created_at=row["created_at"], **row["about"]).params
        trials = self._trials.validate_python(row["results"].get("trials"))
        _require(all(len(values) == len(params) for _, values, _ in trials), "results", "they do not fit the params")

    def jobs(self, row: Fields) -> None:
        self._check_shape(row)
        job = messages.Job(**row, job=row["id"], set="", cache="warm")
        _require((job.status in messages.ACTIVE) == (row["ended_at"] is None), "ended_at", "it does not fit the status")
        if row["budget"] and "exhaustive" not in row["budget"]:
            messages.Budget(**row["budget"])

    def measurements(self, row: Fields) -> None:
        Status(row["status"])
        self._samples.validate_python(row["samples"])

    def misses(self, row: Fields) -> None:
        parse_key(row["key"])

    def set_versions(self, row: Fields) -> None:
        document = row["document"]
        if row["functions"]:
            version = messages.function_version(row["name"], document.get("version"))
        else:
            # As it is stored: a later release may spell the same set differently.
            canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
            version = hashlib.sha256(canonical.encode()).hexdigest()[:24]
        _require(version == row["version"], "version", "it is not the hash of its set")
        if not row["functions"]:
            _require(KernelSet.stored(document).name == row["name"], "name", "its set has another")
            _require(self._has(SetRow.name == row["name"]), "name", "sets has no row for it")

    def sets(self, row: Fields) -> None:
        _require(self._registered(row).name == row["name"], "version", "it is another set's")

    def tokens(self, row: Fields) -> None:
        _require(row["scope"] in get_args(messages.Scope), "scope", "there is no such scope")

    def winners(self, row: Fields) -> None:
        ranking, kernel_set = records.load_ranking(row["ranking"]), self._kernel_set(row["version"])
        _require(bool(ranking), "ranking", "it must have at least 1 item")
        if row["search"]:
            records.load(records.SearchRecord, row["search"])
        if row["shortlist"]:
            records.load(records.ShortlistRecord, row["shortlist"])
        is_published = kernel_set is None
        is_as_marked = bool(row["publication"]) == (not row["job"]) == is_published
        _require(is_as_marked, "publication", "a result of functions has one, and any other has a job")
        if kernel_set is None:
            publication = records.load(records.PublicationRecord, row["publication"])
            messages.Published(**vars(publication), ranking=row["ranking"])  # it must also be fit to send
            return
        self._check_shape(row)
        for entry in ranking:
            _require(entry.name in kernel_set.candidates, "ranking", f"the set has no {entry.name!r:.200}")
            for digest in entry.build.digests if entry.build else ():
                _require(self._has_binary(digest), "ranking", f"binaries has no row {digest!r:.80}")

    def _check_shape(self, row: Fields) -> None:
        kernel_set, values = self._registered(row), row["problem"]
        _require(self._is_measured(row["device"]), "device", "no worker has had it")
        parse_key(row["key"])
        for name in kernel_set.dimensions:
            _require(type(values.get(name)) is int and values[name] > 0, "problem", f"{name} is not a size")
        for arg in kernel_set.spec.args:
            if arg.is_free:
                _require(isinstance(values.get(arg.name), int | float), "problem", f"{arg.name} is not a number")
            dtype_named(str(values.get(arg.dtype, arg.dtype)))

    def _registered(self, row: Fields) -> KernelSet:
        if (kernel_set := self._kernel_set(row["version"])) is None:
            raise SpecError("version", "it is a version of functions")
        return kernel_set

    def _read_set(self, version: str) -> KernelSet | None:
        document = self._connection.scalar(
            sa.select(SetVersionRow.document).filter_by(version=version, functions=False)
        )
        return None if document is None else KernelSet.stored(document, version)

    def _has(self, *conditions: sa.ColumnElement[bool]) -> bool:
        return bool(self._connection.scalar(sa.select(sa.exists().where(*conditions))))


def _require(holds: bool, field: str, problem: str) -> None:
    if not holds:
        raise SpecError(field, problem)
