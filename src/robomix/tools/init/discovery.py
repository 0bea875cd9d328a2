"""Finding the datasets under a folder, in whatever formats there are."""

from collections import deque
from dataclasses import dataclass, field

from robomix.sources import is_dataset
from robomix.storage import AnyPath, in_order_of_names


@dataclass
class Search:
    """Searches folders for datasets, and lists each once, however many links lead to it.

    Hidden folders, and the inside of a dataset, are not searched.
    """

    datasets: list[AnyPath] = field(default_factory=list)
    # The folders that held no dataset or could not be read, each with the reason.
    passed_over: dict[AnyPath, str] = field(default_factory=dict)
    _seen: set[AnyPath] = field(default_factory=set)

    def add(self, top: AnyPath) -> None:
        """Search the absolute path `top`. The resulting paths keep their symbolic links."""
        found, folders = [], []
        # Links are followed last, so that a dataset is listed under its real name where possible.
        waiting, links = deque([top]), deque[AnyPath]()
        while waiting or links:
            path = (waiting or links).popleft()
            try:
                real = path.resolve(strict=True)
                # A link that leads up would bring in all of the folder's neighbours.
                if real in self._seen or (path != top and real in top.resolve().parents):
                    continue
                self._seen.add(real)
                if is_dataset(path):
                    found.append(path)
                elif path.is_dir():
                    for child in in_order_of_names(path.iterdir()):
                        if not child.name.startswith("."):
                            (links if child.is_symlink() else waiting).append(child)
                    folders.append(path)
            # Before Python 3.13, a loop of links is a RuntimeError.
            except (OSError, RuntimeError) as error:
                reason = getattr(error, "strerror", None) or "Its symbolic links form a loop"
                self.passed_over[path] = f"{reason}."
        self.datasets += in_order_of_names(found)
        ancestors = {parent for path in found for parent in path.parents}
        for folder in folders:
            if folder not in ancestors and (folder == top or folder.parent in ancestors):
                self.passed_over[folder] = "It holds no dataset of a known format."
