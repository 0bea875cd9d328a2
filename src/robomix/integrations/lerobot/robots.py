"""What LeRobot must know about the robot behind a head."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from robomix.bundle import Bundle
from robomix.errors import ConfigError, DataError, listing, warn
from robomix.mixture import Mixture, RobotEntry
from robomix.storage import Json, atomic, read_json_object

_FILE = "robots.json"
_NETWORK_FILE = "network.json"
# A head's folder may hold all the weights again, so a checkpoint has only the largest heads'.
HEADS_IN_A_CHECKPOINT = 4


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

    @classmethod
    def of(cls, entry: RobotEntry, bundle: Bundle | None = None) -> "Robot":
        """With a `bundle`, at the widths of the entry's head there."""
        widths = entry if bundle is None else bundle.heads[entry.head]
        return cls(widths.state_dim, widths.action_dim, _cameras(entry))

    @property
    def shape(self) -> tuple[int, int, tuple[int, ...]]:
        return self.state_dim, self.action_dim, tuple(camera.slot for camera in self.cameras)


def robots_of(mixture: Mixture, bundle: Bundle | None = None) -> dict[str, Robot]:
    """By head, from its largest dataset; the heads with the largest datasets come first."""
    if questions := [e.name for e in mixture.entries if not isinstance(e, RobotEntry)]:
        raise ConfigError(
            f"A LeRobot policy cannot learn from the VQA rows of {listing(questions)}. Remove "
            "them from the mixture, or use the policy small or pretrained."
        )
    if lacking := [e.name for e in mixture.robots if not (e.cameras and e.state_dim)]:
        raise ConfigError(
            f"A LeRobot policy needs a camera and a state, and {listing(lacking)} lacks one. "
            "Remove it from the mixture, or use `robomix train` with the policy small."
        )
    robots: dict[str, Robot] = {}
    for entry in sorted(mixture.robots, key=lambda entry: -mixture.shares[entry.name]):
        if entry.head not in robots:
            robots[entry.head] = Robot.of(entry, bundle)
    return robots


def widest(robots: dict[str, Robot], slots: int) -> Robot:
    """The robot that the stream's padded batches describe."""
    return Robot(
        max(robot.state_dim for robot in robots.values()),
        max(robot.action_dim for robot in robots.values()),
        [Camera(slot, f"observation.images.camera{slot}", None) for slot in range(slots)],
    )


def network_of(mixture: Mixture, robots: dict[str, Robot]) -> Robot:
    """`widest` with only the slots that are filled; or the one robot, if it fills them all."""
    filled = {slot for entry in mixture.robots for slot in entry.cameras}
    network = widest(robots, max(filled) + 1)
    network = replace(network, cameras=[c for c in network.cameras if c.slot in filled])
    first = next(iter(robots.values()))
    return first if len(robots) == 1 and first.shape == network.shape else network


def warn_about_steps(bundle: Bundle) -> None:
    """The processors that are saved for LeRobot only normalize."""
    manifest = bundle.manifest
    if deltas := [key for key, steps in manifest.head_steps.items() if steps.delta_pairs]:
        warn(f"In LeRobot, add the state to the delta actions of {listing(deltas)} yourself.")
    if others := [f"{name} ({steps.describe()})" for name, steps in manifest.extensions.items()]:
        warn(
            f"In LeRobot, apply and invert these steps yourself: {listing(others)}. "
            "The bundle's convert_state and restore do that."
        )


def write_robots(folder: Path, robots: dict[str, Robot]) -> None:
    atomic.write_json(folder / _FILE, {key: asdict(robot) for key, robot in robots.items()})


def read_robots(folder: Path) -> dict[str, Robot]:
    path = folder / _FILE
    return {key: _robot(stored, path) for key, stored in read_json_object(path).items()}


def write_network(folder: Path, network: Robot) -> None:
    atomic.write_json(folder / _NETWORK_FILE, asdict(network))


def read_network(folder: Path) -> Robot:
    return _robot(read_json_object(folder / _NETWORK_FILE), folder / _NETWORK_FILE)


def _robot(stored: Json, path: Path) -> Robot:
    try:
        cameras = [Camera(**camera) for camera in stored["cameras"]]
        return Robot(stored["state_dim"], stored["action_dim"], cameras)
    except (KeyError, TypeError):
        raise DataError(f"{path} is damaged. Copy the checkpoint again.") from None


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
