"""Keep the check's outputs off the files that it reads."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from robomix.config import MixtureConfig, WrittenPath, read_values
from robomix.errors import ConfigError


def require_not_input(outputs: Sequence[Path], source: str, config: MixtureConfig) -> None:
    """Refuse to replace the mixture file, a file that it includes, or a file of a dataset."""
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise ConfigError("--write and --report name the same file. Give each its own.")
    for output in outputs:
        if output.is_dir():
            raise ConfigError(f"{output} is a folder. Name a file to write.")
        if output.exists() and (_is_config(output, source) or _is_data(output, config)):
            raise ConfigError(f"{output} is an input, which is never replaced. Name another file.")


def _is_config(output: Path, source: str) -> bool:
    first = WrittenPath(source).find()
    pending, seen = [first] if first and first.is_file() else [], set()
    while pending:
        if (file := pending.pop()) not in seen:
            seen.add(file)
            targets = (WrittenPath(text, file.parent).find() for text in _refs(read_values(file)))
            pending += [target for target in targets if target]
    return any(output.samefile(file) for file in seen)


def _refs(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _refs(item)


def _is_data(output: Path, config: MixtureConfig) -> bool:
    path = output.parent.resolve() / output.name
    roots = {entry.root.find() for entry in config.datasets if entry.root}
    # A dataset's own files lie in its subfolders; a VQA entry's root may be one file.
    return not roots.isdisjoint([path, *path.parent.parents])
