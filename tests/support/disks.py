"""A disk without room."""

import resource
from contextlib import contextmanager


@contextmanager
def no_room(beyond=0):
    """No file of this process can grow `beyond` so many bytes. It stops root too.

    As on a full disk, files can be made, and then a write fails with an error that names none.
    """
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (beyond, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
