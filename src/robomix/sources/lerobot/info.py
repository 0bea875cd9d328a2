"""What a dataset says about itself in `meta/info.json`, and GR00T's `meta/modality.json`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomix.errors import DataError
from robomix.storage import read_json_object

_VERSION = re.compile(r"v?(\d+)(\.\d+)*")


@dataclass(frozen=True)
class Info:
    version: str
    fps: float
    robot_type: str
    control_mode: str
    total_episodes: int | None
    total_frames: int | None
    chunks_size: int
    data_path: str | None
    video_path: str | None
    # Feature key to "video" or "image", in the file's order.
    cameras: dict[str, str]
    # Every feature key, in the file's order, to the names of its dimensions (often none).
    features: dict[str, list[str]]
    # From modality.json: "action.left_arm" to [column, start, end].
    parts: dict[str, list[Any]]


def read_info(root: Path) -> Info:
    """Raise a `DataError` unless `root` is a LeRobot dataset of a version that we read."""
    path = root / "meta" / "info.json"
    if not path.is_file():
        raise DataError(
            f"{path} is missing, so this is no LeRobot dataset. "
            "Set root to the folder that holds meta/ and data/."
        )
    raw = read_json_object(path)
    features = {key: _object(value) for key, value in _object(raw.get("features")).items()}
    return Info(
        version=_version(raw, path),
        fps=_fps(raw, path),
        robot_type=_text(raw.get("robot_type")) or "",
        control_mode=_text(raw.get("control_mode")) or "",
        total_episodes=whole(raw.get("total_episodes")),
        total_frames=whole(raw.get("total_frames")),
        chunks_size=whole(raw.get("chunks_size")) or 1000,
        data_path=_text(raw.get("data_path")),
        video_path=_text(raw.get("video_path")),
        cameras={
            key: feature["dtype"]
            for key, feature in features.items()
            if feature.get("dtype") in ("video", "image")
        },
        features={key: _names(feature.get("names")) for key, feature in features.items()},
        parts=_modality_parts(root / "meta" / "modality.json"),
    )


def whole(value: object) -> int | None:
    """A count or an id as metadata writes it (3, 3.0 or "3"), or None for anything else."""
    if type(value) is int:
        return value if 0 <= value < 2**53 else None
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return int(number) if number.is_integer() and 0 <= number < 2**53 else None


def _version(raw: dict[str, Any], path: Path) -> str:
    version = str(raw.get("codebase_version") or "").strip()
    match = _VERSION.match(version.lower())
    if version and not (match and match[1] in ("2", "3")):
        raise DataError(
            f"{path} has codebase_version {version!r}, and robomix reads v2.0, v2.1 and v3.0. "
            "Convert the dataset, or look for a newer robomix."
        )
    return version


def _fps(raw: dict[str, Any], path: Path) -> float:
    try:
        fps = float(raw["fps"])
    except (KeyError, TypeError, ValueError, OverflowError):
        fps = math.nan
    if not 0 < fps < math.inf:
        raise DataError(f'{path} has fps {raw.get("fps")!r}. Set "fps" to the recording rate.')
    return fps


def _names(names: object) -> list[str]:
    """Dimension names come as a list, a list of lists, or `{"motors": [...]}`."""
    if isinstance(names, dict):
        numbered = all(isinstance(value, int) for value in names.values())
        names = list(names) if numbered else list(names.values())
    if isinstance(names, list):
        return [name for item in names for name in _names(item)]
    return [names] if isinstance(names, str) else []


def _modality_parts(path: Path) -> dict[str, list[Any]]:
    if not path.is_file():
        return {}
    modality = read_json_object(path)
    parts = {}
    for group, usual in (("action", "action"), ("state", "observation.state")):
        for name, part in _object(modality.get(group)).items():
            start, end = (whole(_object(part).get(key)) for key in ("start", "end"))
            if start is not None and end is not None and start < end:
                parts[f"{group}.{name}"] = [_text(part.get("original_key")) or usual, start, end]
    return parts


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
