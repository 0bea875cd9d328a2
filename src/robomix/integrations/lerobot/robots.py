"""What LeRobot must know about the robot behind a head."""

from dataclasses import asdict, dataclass
from pathlib import Path

from robomix.errors import ConfigError, DataError, listing
from robomix.mixture import Mixture, RobotEntry
from robomix.storage import atomic, read_json_object

_FILE = "robots.json"


@dataclass(frozen=True)
class Camera:
    slot: int
    key: str
    # The height and width that it records at, where the dataset says so.
    size: list[int] | None


@dataclass(frozen=True)
class Robot:
    state_dim: int
    action_dim: int
    cameras: list[Camera]

    @property
    def shape(self) -> tuple[int, int, tuple[int, ...]]:
        return self.state_dim, self.action_dim, tuple(camera.slot for camera in self.cameras)


def robots_of(mixture: Mixture) -> dict[str, Robot]:
    """By head, from its largest dataset; the heads with the largest datasets come first."""
    if questions := [e.name for e in mixture.entries if not isinstance(e, RobotEntry)]:
        raise ConfigError(
            f"A LeRobot policy cannot learn from the VQA rows of {listing(questions)}. Remove "
            "them from the mixture, or use the policy small or pretrained."
        )
    if lacking := [e.name for e in mixture.robots if not (e.cameras and e.state_dim)]:
        raise ConfigError(
            f"A LeRobot policy needs a camera and a state, and {listing(lacking)} lacks one. "
            "Remove it from the mixture, or use the policy small."
        )
    robots: dict[str, Robot] = {}
    for entry in sorted(mixture.robots, key=lambda entry: -mixture.shares[entry.name]):
        if entry.head not in robots:
            robots[entry.head] = Robot(entry.state_dim, entry.action_dim, _cameras(entry))
    return robots


def widest(robots: dict[str, Robot], slots: int) -> Robot:
    """The robot that the stream's padded batches describe."""
    return Robot(
        max(robot.state_dim for robot in robots.values()),
        max(robot.action_dim for robot in robots.values()),
        [Camera(slot, f"observation.images.camera{slot}", None) for slot in range(slots)],
    )


def write_robots(folder: Path, robots: dict[str, Robot]) -> None:
    atomic.write_json(folder / _FILE, {key: asdict(robot) for key, robot in robots.items()})


def read_robots(folder: Path) -> dict[str, Robot]:
    try:
        return {
            key: Robot(r["state_dim"], r["action_dim"], [Camera(**c) for c in r["cameras"]])
            for key, r in read_json_object(folder / _FILE).items()
        }
    except (KeyError, TypeError):
        raise DataError(f"{folder / _FILE} is damaged. Copy the checkpoint again.") from None


def _cameras(entry: RobotEntry) -> list[Camera]:
    return [
        Camera(
            slot,
            # LeRobot's processors pass over any other name.
            key if key.startswith("observation.image") else f"observation.images.{key}",
            list(entry.info.cameras[key] or ()) or None,
        )
        for slot, key in sorted(entry.cameras.items())
    ]
