"""All that knows one trainer: its export, its commands and its policies."""


def launch() -> None:
    raise NotImplementedError
