"""`init`."""


def init() -> None:
    raise NotImplementedError
