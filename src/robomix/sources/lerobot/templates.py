"""The path templates of `meta/info.json`, which are often wrong and never trusted."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath

from robomix.errors import DataError
from robomix.sources.lerobot.info import Info

# Not str.format: a template is a stranger's text, and that would follow `{x.__class__}`.
_FIELD = re.compile(r"\{(\w+)(?::0(\d)d|:d)?\}")

DATA_PER_EPISODE = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
DATA_SHARED = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PER_EPISODE = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_VIDEO_SHARED = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_VIDEO_HYBRID = "videos/{video_key}/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.mp4"


def data_paths(info: Info, episode: int, file: Sequence[int] | None) -> list[str]:
    """Where an episode's rows may be: by the dataset's template, then by the standard ones."""
    templates = [info.data_path, DATA_SHARED, DATA_PER_EPISODE]
    return _filled(templates, _fields(info, episode, file))


def video_paths(info: Info, episode: int, key: str, file: Sequence[int] | None) -> list[str]:
    """Where an episode's video of camera `key` may be, likeliest first."""
    templates = [info.video_path, _VIDEO_SHARED, _VIDEO_PER_EPISODE, _VIDEO_HYBRID]
    return _filled(templates, {**_fields(info, episode, file), "video_key": key})


def declared_data_path(info: Info, episode: int, file: Sequence[int] | None) -> str | None:
    """What the dataset's own template gives, or None if it has none that can be filled."""
    return next(iter(_filled([info.data_path], _fields(info, episode, file))), None)


def data_folder(info: Info) -> str:
    """The folder that holds the parquet files."""
    first, _, rest = _inside(info.data_path or "").partition("/")
    return first if rest and "{" not in first and first not in (".", "meta") else "data"


def _fields(info: Info, episode: int, file: Sequence[int] | None) -> dict[str, int | str]:
    fields: dict[str, int | str] = {
        "episode_index": episode,
        "episode_chunk": episode // info.chunks_size,
    }
    if file is not None:
        # `episode_file` is another writer's name for a shared file's number.
        fields.update(chunk_index=file[0], file_index=file[1], episode_file=file[1])
    return fields


def _filled(templates: Sequence[str | None], fields: Mapping[str, int | str]) -> list[str]:
    paths = [
        _FIELD.sub(lambda field: str(fields[field[1]]).zfill(int(field[2] or 0)), template)
        for template in templates
        if template and all(field[1] in fields for field in _FIELD.finditer(template))
    ]
    return [_inside(path) for path in dict.fromkeys(paths)]


def _inside(path: str) -> str:
    # The Windows reading is the stricter one: it knows both slashes and drive letters.
    if ".." in path or ":" in path or "\0" in path or path.startswith(("/", "\\")):
        parsed = PureWindowsPath(path)
        if parsed.anchor or ".." in parsed.parts or "\0" in path:
            raise DataError(
                f"meta/info.json gives the path {path!r}, which leads outside the dataset. "
                "Make data_path and video_path relative to the dataset's folder."
            )
    return path.replace("\\", "/").removeprefix("./")
