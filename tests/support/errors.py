"""Expecting an error by its attributes, so that its wording can change."""

from contextlib import contextmanager

import pytest


@contextmanager
def raises_fault(error_type, kind, dataset, episode, match=None):
    """Expect this error. `match` is for facts that the message must give, such as a count."""
    with pytest.raises(error_type, match=match) as raised:
        yield raised
    assert raised.value.attributes == {"kind": kind, "dataset": dataset, "episode": episode}
