"""One page of a long list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from shapetune.server.store.listings import Page

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1, le=10**7)]
PAGE_SIZE = 25


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    number: int
    has_more: bool
    total: int | None

    @property
    def offset(self) -> int:
        return (self.number - 1) * PAGE_SIZE

    @property
    def last(self) -> int | None:
        return -(-self.total // PAGE_SIZE) if self.total else None


def paged(read: Callable[[Page], Sequence[T]], number: int, total: int | None = None) -> Paged[T]:
    rows = read(Page(PAGE_SIZE + 1, (number - 1) * PAGE_SIZE))
    return Paged(rows[:PAGE_SIZE], number, len(rows) > PAGE_SIZE, total)


def page_of(rows: Sequence[T], number: int) -> Paged[T]:
    """Of a list that is at hand."""
    return paged(lambda page: rows[page.offset : page.offset + page.limit], number, len(rows))
