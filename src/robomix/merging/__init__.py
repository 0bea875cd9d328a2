"""`merge`."""


def merge() -> None:
    raise NotImplementedError
