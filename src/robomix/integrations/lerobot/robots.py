"""What LeRobot must know about each robot, and about the network that they share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from robomix.base.errors import DataError
from robomix.bundle import Bundle, DatasetRecord
from robomix.integrations.camera_sizes import camera_size
from robomix.mixture import Mixture, RobotEntry
from robomix.storage import Json, atomic, read_json_object

_FILE = "robots.json"
_NETWORK_FILE = "network.json"


@dataclass(frozen=True)
class Camera:
    slot: int
    # The name under which the policy takes it.
    key: str
    # The height and width that it records at, where they are known.
    size: list[int] | None


@dataclass(frozen=True)
class Robot:
    """The widths and cameras of a policy."""

    state_dim: int
    action_dim: int
    cameras: list[Camera]
    # The datasets that it stands for, largest first. They store their values in the same way.
    datasets: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int, tuple[int, ...]]:
        return self.state_dim, self.action_dim, tuple(camera.slot for camera in self.cameras)


Robots = dict[str, Robot]
"""A head's largest robot is under the head's key, and any other under its first dataset's name."""


def policy_key(camera: str) -> str:
    """A dataset's camera as LeRobot names it. Its processors pass over any other name."""
    return camera if camera.startswith("observation.image") else f"observation.images.{camera}"


def robots_of(mixture: Mixture, bundle: Bundle, rename_map: Mapping[str, str]) -> Robots:
    """One robot for each way in which a head's datasets store their values and their cameras.

    The heads' own robots come first, and within that the robots of larger datasets.
    """
    members: dict[object, list[RobotEntry]] = defaultdict(list)
    first_of_interface: dict[object, object] = {}
    for entry in sorted(mixture.robots, key=lambda e: (not e.cameras, -mixture.shares[e.name])):
        interface = bundle.manifest.datasets[entry.name].interface
        kind = interface, tuple(entry.cameras.items())
        first = first_of_interface.setdefault(interface, kind)
        # A dataset without videos is still the robot that other datasets show.
        members[kind if entry.cameras else first].append(entry)
    of_heads: Robots = {}
    others: Robots = {}
    for entries in members.values():
        largest, head = entries[0], bundle.heads[entries[0].head]
        cameras = [
            Camera(slot, rename_map.get(policy_key(key), policy_key(key)), _size(largest, key))
            for slot, key in sorted(largest.cameras.items())
        ]
        robot = Robot(head.state_dim, head.action_dim, cameras, [entry.name for entry in entries])
        if largest.head in of_heads:
            others[largest.name] = robot
        else:
            of_heads[largest.head] = robot
    return of_heads | others


def network_of(robots: Iterable[Robot], slots: Iterable[int] | None = None) -> Robot:
    """The policy that takes the stream's padded batches. By default it has the slots in use."""
    robots = list(robots)
    filled = {camera.slot for robot in robots for camera in robot.cameras}
    return Robot(
        max(robot.state_dim for robot in robots),
        max(robot.action_dim for robot in robots),
        [
            Camera(slot, f"observation.images.camera{slot}", None)
            for slot in sorted(filled if slots is None else slots)
        ],
    )


def is_one_robot(mixture: Mixture) -> bool:
    """Whether all datasets store their values in one way, and one of them fills every slot.

    The network is then that dataset's policy.
    """
    entries = mixture.robots
    filled = {slot for entry in entries for slot in entry.cameras}
    interfaces = {DatasetRecord.of(entry).interface for entry in entries}
    return len(interfaces) == 1 and any(entry.cameras.keys() == filled for entry in entries)


def write_robots(folder: Path, robots: Robots) -> None:
    atomic.write_json(folder / _FILE, {key: asdict(robot) for key, robot in robots.items()})


def read_robots(folder: Path) -> Robots:
    path = folder / _FILE
    return {key: _robot(stored, path) for key, stored in read_json_object(path).items()}


def with_datasets(robots: Robots, bundle: Bundle) -> Robots:
    """Those of stored `robots` that `bundle` serves. One without datasets gets its head's."""
    datasets = bundle.manifest.datasets
    shares = {entry.name: entry.share for entry in bundle.manifest.mixture.entries}
    served = {}
    for key, robot in robots.items():
        members = robot.datasets or [name for name in datasets if datasets[name].head == key]
        if names := [name for name in members if name in datasets]:
            largest = [max(names, key=lambda name: shares.get(name, 0))]
            head = bundle.head(names[0])
            served[key] = replace(
                robot,
                state_dim=head.state_dim,
                action_dim=head.action_dim,
                datasets=names if robot.datasets else largest,
            )
    return served


def write_network(folder: Path, network: Robot) -> None:
    atomic.write_json(folder / _NETWORK_FILE, asdict(network))


def read_network(folder: Path) -> Robot:
    return _robot(read_json_object(folder / _NETWORK_FILE), folder / _NETWORK_FILE)


def _robot(stored: Json, path: Path) -> Robot:
    try:
        cameras = [Camera(**camera) for camera in stored["cameras"]]
        return Robot(stored["state_dim"], stored["action_dim"], cameras, stored.get("datasets", []))
    except (KeyError, TypeError):
        raise DataError(f"{path} is damaged. Copy the checkpoint again.") from None


def _size(entry: RobotEntry, key: str) -> list[int] | None:
    size = camera_size(entry, key)
    return list(size) if size else None
