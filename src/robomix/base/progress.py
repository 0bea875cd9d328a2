"""Progress of long work. The library stays silent unless a display is listening."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

_displays: list[Display] = [lambda label, total: nullcontext(lambda done: None)]
_this_thread = threading.local()


def task(label: str, total: int) -> AbstractContextManager[Advance]:
    """Announce `total` units of work; call the yielded function with the units just done."""
    display = getattr(_this_thread, "display", None) or _displays[-1]
    return display(label, total)


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, counting each as one unit of a task."""
    if not total:
        yield from items
        return
    with task(label, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    """Send the tasks started inside the block to `display`."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()


@contextmanager
def shown_for_this_thread(display: Display) -> Iterator[None]:
    """Like `shown_on`, but the tasks of other threads stay with the display that they have."""
    _this_thread.display = display
    try:
        yield
    finally:
        _this_thread.display = None
