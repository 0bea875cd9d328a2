"""`robomix launch`."""


def launch() -> None:
    raise NotImplementedError
