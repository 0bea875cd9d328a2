"""Issue warnings, and group those of one kind so that they are few enough to read.

The state is shared by the whole process, so that the warnings of worker threads count too.
"""

import inspect
import json
import os
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from robomix.base.errors.kinds import KINDS
from robomix.base.errors.wording import listing

_EVERY_KIND = "*"
_MAX_DATASETS_NAMED = 3
# Grouped warnings are issued at the end of a block, with `contextlib` on the stack.
_NOT_USER_CODE = ("robomix", "contextlib")


class RobomixWarning(UserWarning):
    """A warning about something unusual that robomix worked around. It says what was done.

    Attributes:
        kind: a word such as "short_video", or None.
            docs/reference/findings.md lists the kinds.
        dataset: the name of the mixture entry, if the warning is about exactly one.
    """

    def __init__(self, message: str, kind: str | None = None, dataset: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.dataset = dataset


class _State:
    def __init__(self) -> None:
        # Reentrant, because a signal handler or a finalizer may warn while the lock is held.
        self.lock = threading.RLock()
        self.open_blocks = 0
        self.is_holding = False
        # By text, so that a warning that is repeated word for word counts once.
        self.held: dict[str, RobomixWarning] = {}
        # The kinds, and the texts without a kind, that the open blocks have issued.
        self.shown: set[str] = set()
        # For each kind, how many open blocks drop it.
        self.dropped: Counter[str | None] = Counter()

    def release(self) -> list[RobomixWarning]:
        """Stop holding warnings, and hand over those that were held."""
        with self.lock:
            held = list(self.held.values())
            self.held = {}
            self.is_holding = False
            if self.open_blocks:
                self.shown.update(map(_group_key, held))
            return held

    def after_fork(self) -> None:
        """Stop holding warnings in a forked child, which would never reach the end of the block.

        The parent still issues the warnings that were held before the fork.
        """
        self.lock = threading.RLock()
        self.release()


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.after_fork)


def warn(
    message: str, kind: str | None = None, dataset: str | None = None, *, at_once: bool = False
) -> None:
    """Issue a `RobomixWarning`, or hold it for `grouped_warnings`. The command prints these.

    Args:
        message: the whole text, which names the dataset itself.
        kind: the word by which repeats of this warning are grouped.
        dataset: the name of the entry that it is about.
        at_once: never hold it, because it explains why the user is kept waiting.
    """
    warning = RobomixWarning(message, kind, dataset)
    with _state.lock:
        if _state.dropped[kind] or _state.dropped[_EVERY_KIND]:
            return
        if _group_key(warning) in _state.shown:
            return
        if _state.is_holding and not at_once:
            _state.held.setdefault(message, warning)
            return
        if _state.open_blocks:
            _state.shown.add(_group_key(warning))
            warning = _summary([warning])
    warnings.warn(warning, stacklevel=_user_stacklevel())


@contextmanager
def grouped_warnings(*, by_topic: bool = True) -> Iterator[None]:
    """Collect the warnings of a block, and issue one for each kind when the block ends.

    Each issued warning has the first message of its kind, the count and the datasets. Warnings from
    all threads are collected, and they are issued even if the block raises. Warnings without a kind
    are grouped only if their text is equal.

    A nested block has no effect while the outer block is still collecting. After `flush_warnings`,
    a nested block groups the warnings whose kinds have not been shown yet.

    >>> with grouped_warnings():
    ...     mixture = robomix.Mixture.open("mixture.yaml")
    ...     bundle = robomix.fit(mixture)

    Args:
        by_topic: let related kinds share one warning, such as all kinds of untidy metadata.
    """
    with _state.lock:
        starts_holding = not _state.is_holding
        _state.open_blocks += 1
        _state.is_holding = True
    try:
        yield
    finally:
        with _state.lock:
            _state.open_blocks -= 1
            is_last = not _state.open_blocks
            held = _state.release() if starts_holding or is_last else []
            if is_last:
                _state.shown.clear()
        _issue(held, by_topic)


def flush_warnings() -> None:
    """Issue the warnings that `grouped_warnings` has collected so far.

    Call this before long work, such as training. For the rest of the block, the first warning of a
    new kind is issued immediately, and repeats of a kind that was already shown are dropped.

    >>> with grouped_warnings():
    ...     stream = robomix.Stream(mixture, bundle)
    ...     flush_warnings()
    ...     train(stream)
    """
    _issue(_state.release(), by_topic=True)


@contextmanager
def without_warnings(*kinds: str) -> Iterator[None]:
    """Silence the warnings of the given kinds inside the block, on all threads.

    >>> with without_warnings("blank_prompt"):
    ...     mixture = robomix.Mixture.open("mixture.yaml")

    Args:
        kinds: values of `RobomixWarning.kind`.
    """
    with _state.lock:
        _state.dropped.update(kinds)
    try:
        yield
    finally:
        with _state.lock:
            _state.dropped.subtract(kinds)


def without_any_warning() -> AbstractContextManager[None]:
    """Silence all robomix warnings inside the block.

    Python's own filters are not enough, because a collected warning is issued after the block.
    """
    return without_warnings(_EVERY_KIND)


def _user_stacklevel() -> int:
    """The `stacklevel` with which the caller's warning points at the code that called robomix."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_USER_CODE:
        level, frame = level + 1, frame.f_back
    return level


def _group_key(warning: RobomixWarning) -> str:
    return warning.kind or str(warning)


def _issue(held: Sequence[RobomixWarning], by_topic: bool) -> None:
    groups = defaultdict(list)
    for warning in held:
        kind = KINDS.get(warning.kind or "")
        topic = kind.topic if kind and by_topic else None
        groups[topic or _group_key(warning)].append(warning)
    for group in groups.values():
        warnings.warn(_summary(group), stacklevel=_user_stacklevel())


def _summary(group: Sequence[RobomixWarning]) -> RobomixWarning:
    """The first warning of a group, followed by the count, the datasets and what to do."""
    first = group[0]
    kinds = list(dict.fromkeys(warning.kind for warning in group))
    datasets = list(dict.fromkeys(warning.dataset for warning in group if warning.dataset))
    sentences = [str(first)]
    if len(group) > 1:
        where = f", in {listing(datasets, _MAX_DATASETS_NAMED)}" if datasets else ""
        sentences.append(f"There are {len(group):,} such warnings{where}.")
    if kind := KINDS.get(first.kind or ""):
        if kind.is_checked:
            sentences.append("See `robomix check`.")
        if kind.is_acceptable:
            sentences.append(f'An entry\'s "accept": {json.dumps(kinds)} silences this.')
    dataset = datasets[0] if len(datasets) == 1 else None
    return RobomixWarning(" ".join(sentences), first.kind, dataset)
