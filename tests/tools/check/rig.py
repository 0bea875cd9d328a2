"""Filmed datasets whose videos and pointers a test can spoil, and proof that a mixture streams."""

import json

import av
import numpy as np
import pyarrow as pa

import robomix
from robomix.stream import Stream
from tests.support.cameras import frame_number, video_file
from tests.support.datasets import edit_info, edit_table, make_dataset
from tests.support.video import read_number, write_video

TOP, WRIST = "observation.images.top", "observation.images.wrist"
FPS = 10
SIZE = (32, 32)


def summary(findings):
    return [(finding["severity"], finding["kind"], finding["episodes"]) for finding in findings]


class Filmed:
    """A dataset whose frames show `frame_number`. In v3.0, `per_file` episodes share each file."""

    def __init__(
        self, root, lengths, *, version="v3.0", cameras=(TOP,), per_file=3, codec="h264", **dataset
    ):
        self.root, self.lengths, self.cameras = root, list(lengths), list(cameras)
        self.is_shared, self.per_file, self.codec = version == "v3.0", per_file, codec
        make_dataset(
            root, lengths=lengths, fps=FPS, version=version, episodes_per_file=per_file, **dataset
        )
        edit_info(root, features={key: {"dtype": "video", "shape": [*SIZE, 3]} for key in cameras})
        # By camera and episode: the number of its file, and its first frame and end in that file.
        self.spans = {key: {} for key in cameras}
        for key in cameras:
            for episode in range(0, len(lengths), per_file if self.is_shared else 1):
                self.film(episode, key)

    def film(self, episode, key=TOP, frames=None):
        """Write the episode's video file anew. `frames` maps episodes to other frame counts."""
        shown, camera = [], self.cameras.index(key)
        for own in self.beside(episode):
            count = (frames or {}).get(own, self.lengths[own])
            self.spans[key][own] = own // self.per_file, len(shown), len(shown) + count
            shown += [frame_number(own, frame, camera) for frame in range(count)]
        write_video(self.video(episode, key), shown, fps=FPS, size=SIZE, gop=4, codec=self.codec)
        self.point(key, {})

    def point(self, key, spans):
        """Give these episodes other spans: a file's number, a first frame and an end."""
        self.spans[key] |= spans
        if not self.is_shared or len(self.spans[key]) < len(self.lengths):
            return
        file, first, end = np.array([span for _, span in sorted(self.spans[key].items())]).T
        columns = {
            "chunk_index": file * 0,
            "file_index": file,
            "from_timestamp": first / FPS,
            "to_timestamp": end / FPS,
        }
        named = {f"videos/{key}/{name}": values for name, values in columns.items()}
        edit_table(
            self.root / "meta/episodes/chunk-000/file-000.parquet",
            lambda table: pa.table(table.to_pydict() | named),
        )

    def beside(self, episode):
        """The episodes whose rows and frames were written to the same files as this one's."""
        if not self.is_shared:
            return [episode]
        first = episode - episode % self.per_file
        return list(range(first, min(first + self.per_file, len(self.lengths))))

    def video(self, episode, key=TOP):
        if not self.is_shared:
            return video_file(self.root, key, episode)
        return self.root / f"videos/{key}/chunk-000/file-{episode // self.per_file:03d}.mp4"

    def table(self, episode):
        name = (
            f"file-{episode // self.per_file:03d}" if self.is_shared else f"episode_{episode:06d}"
        )
        return self.root / f"data/chunk-000/{name}.parquet"

    def edit_rows(self, episode, column, change):
        """Replace the episode's cells of a column by `change(cells)`."""

        def edited(table):
            cells = table[column].to_pylist()
            rows = np.flatnonzero(table["episode_index"].to_numpy() == episode)
            cells[rows[0] : rows[-1] + 1] = change(cells[rows[0] : rows[-1] + 1])
            return table.set_column(table.column_names.index(column), column, pa.array(cells))

        edit_table(self.table(episode), edited)

    def trim(self, episode, keep):
        """Keep only some of the episode's rows, with their timestamps. The video stays whole."""

        def edited(table):
            is_own = table["episode_index"].to_numpy() == episode
            frames = table["frame_index"].to_numpy().copy()
            is_kept = ~is_own | np.isin(frames, keep)
            frames[is_own & is_kept] = range(len(keep))
            place = table.column_names.index("frame_index")
            return table.set_column(place, "frame_index", pa.array(frames)).filter(is_kept)

        edit_table(self.table(episode), edited)

    def damage(self, episode, frame, key=TOP):
        """Zero the bytes of one frame, and leave the file's index as it is."""
        path = self.video(episode, key)
        before = sum(self.lengths[other] for other in self.beside(episode) if other < episode)
        with av.open(str(path)) as container:
            packets = sorted((p.pts, p.pos, p.size) for p in container.demux(video=0) if p.size)
        _, start, size = packets[min(before + frame, len(packets) - 1)]
        content = path.read_bytes()
        path.write_bytes(content[:start] + bytes(size) + content[start + size :])


def excluded(mixture_file):
    """By folder, the episodes that a mixture file leaves out."""
    entries = json.loads(mixture_file.read_text())["datasets"]
    return {e["root"].rpartition("/")[2]: e.get("excluded_episodes", []) for e in entries}


def streamed(mixture_file):
    """Fit, then read every training and validation frame, as a trainer would.

    Returns, for each (dataset, episode, frame), the number that each unmasked camera slot shows.
    """
    mixture = robomix.Mixture.open(mixture_file, chunk_size=4)
    bundle = robomix.fit(mixture, total_chunks=100, vocab_size=1200)
    shown = {}

    def look(batch):
        assert np.isfinite(batch["actions"]).all() and np.isfinite(batch["state"]).all()
        for n, name in enumerate(batch["dataset"]):
            slots = np.flatnonzero(batch["image_mask"][n]).tolist()
            place = name, int(batch["episode"][n]), int(batch["frame"][n])
            numbers = {slot: read_number(batch["images"][n, slot]) for slot in slots}
            assert shown.setdefault(place, numbers) == numbers

    for batch in Stream.validation(mixture, bundle, image_size=SIZE):
        look(batch)
    frames = sum(entry.whole.frames for entry in mixture.entries)
    with Stream(mixture, bundle, 32, image_size=SIZE) as stream:
        stream.require_videos()
        while len(shown) < frames:
            assert stream.position < 50 * frames, "some frames are never drawn"
            look(next(stream))
    return shown


def wrong_pictures(shown):
    """The rows of `streamed` that show any other picture than their own."""
    return {
        (name, episode, frame): numbers
        for (name, episode, frame), numbers in shown.items()
        if any(number != frame_number(episode, frame, slot) for slot, number in numbers.items())
    }
