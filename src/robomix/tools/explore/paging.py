"""Searching a list and cutting it into pages."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import BaseModel, Field

from robomix.storage import Json

T = TypeVar("T")


class PageQuery(BaseModel):
    # The words to search for.
    q: str = ""
    page: int = Field(default=1, ge=1)

    @property
    def words(self) -> list[str]:
        return self.q.casefold().split()


def page_of(total: int, page: int, size: int) -> tuple[slice, Json]:
    """Return the rows of a page, and its description. A page past the end means the last one."""
    pages = max(1, -(-total // size))
    page = min(page, pages)
    first = (page - 1) * size
    return slice(first, first + size), {
        "total": total,
        "page": page,
        "pages": pages,
        "first": first,
    }


def searched_page(
    rows: Sequence[T], text_of: Callable[[T], str], query: PageQuery, size: int
) -> Json:
    """Return one page of those `rows` whose text has all of the query's words."""
    for word in query.words:
        rows = [row for row in rows if word in text_of(row).casefold()]
    shown, description = page_of(len(rows), query.page, size)
    return {**description, "rows": rows[shown]}
