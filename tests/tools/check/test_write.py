"""After any mix of faults, what `--write` leaves passes the check and streams its own pictures."""

import json
import os
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest

from tests.support.cameras import add_embedded_images, frame_number
from tests.support.datasets import edit_info, edit_table, write_mixture
from tests.support.video import numbered_png, write_video
from tests.tools.check.rig import SIZE, TOP, WRIST, Filmed, streamed

SEEDS = int(os.environ.get("ROBOMIX_TEST_SEEDS", "16"))


class Case:
    """One random dataset. Each fault is a method, which returns the episodes that it may cost."""

    def __init__(self, root, dice):
        self.dice, self.entry = dice, {"root": root, "robot_type": "arm", "control_mode": "joint"}
        # No two are within a frame or two: videos of such episodes could be exchanged unseen.
        lengths = dice.sample(range(5, 24, 3), dice.randint(4, 6))
        self.is_embedded = dice.random() < 0.2
        self.data = Filmed(
            root,
            lengths,
            version=dice.choice(["v2.1", "v3.0"]),
            cameras=[] if self.is_embedded else [TOP, WRIST][: dice.randint(1, 2)],
            per_file=len(lengths) if self.is_embedded else dice.randint(2, 3),
            codec=dice.choice(["h264", "h264", "mpeg4"]),
            seed=dice.getrandbits(30),
        )
        if self.is_embedded:
            add_embedded_images(root, TOP, size=SIZE)
        self.all = range(len(lengths))
        self.at_risk = set()
        # By episode: the frames that its rows are left with; and by camera, the last that exists.
        self.rows, self.last = {}, {}

    def spoil(self):
        # What rewrites a file comes before what damages one.
        lengths = [self.short_video, self.one_frame_short, self.long_video, self.trimmed_rows]
        pointers = [self.exchanged, self.copied_pointer, self.moved_boundary, self.wrong_file]
        rows = [self.nan, self.huge, self.unknown_task, self.ragged_row, self.blank_task]
        videos = [self.stray, self.damaged, self.cut_video, self.lost_video, self.lost_camera]
        files = [self.cut_table, self.lost_table, self.lost_videos, self.broken_entry]
        pictures = [self.bad_cell] * 6 if self.is_embedded else [*lengths, *pointers, *videos * 2]
        order = [*lengths, *pointers, self.bad_cell, *rows, *videos, *files]
        chosen = self.dice.sample([*pictures, *rows, *files], self.dice.randint(0, 3))
        # No reader can tell two faults of length or place that cancel out, nor an episode with
        # another's frames from one with trimmed rows, once that other's files are gone.
        first, *hiding = [fault for fault in chosen if fault in lengths + pointers] or [None]
        if first in (self.exchanged, self.moved_boundary):
            hiding += [self.cut_video, self.lost_video, self.cut_table, self.lost_table]
        for fault in sorted(set(chosen) - set(hiding), key=order.index):
            key = self.dice.choice(self.data.cameras or [TOP])
            # Its file may be gone already.
            with suppress(FileNotFoundError):
                self.at_risk.update(fault(self.dice.choice(self.all), key))
            yield fault.__name__

    def picture(self, episode, frame, slot):
        frame = self.rows[episode][frame] if episode in self.rows else frame
        return frame_number(episode, min(frame, self.last.get((episode, slot), frame)), slot)

    def short_video(self, episode, key):
        self.data.film(
            episode, key, {episode: self.data.lengths[episode] - self.dice.randint(2, 4)}
        )
        return [episode]

    def one_frame_short(self, episode, key):
        self.data.film(episode, key, {episode: self.data.lengths[episode] - 1})
        self.last[episode, self.data.cameras.index(key)] = self.data.lengths[episode] - 2
        return []

    def long_video(self, episode, key):
        self.data.film(
            episode, key, {episode: self.data.lengths[episode] + self.dice.randint(1, 9)}
        )
        return []

    def trimmed_rows(self, episode, key):
        self.rows[episode] = range(self.dice.randint(1, 3), self.data.lengths[episode])
        self.data.trim(episode, self.rows[episode])
        return []

    def exchanged(self, episode, key):
        other, spans = self._other(episode), self.data.spans[key]
        if self.data.is_shared:
            self.data.point(key, {episode: spans[other], other: spans[episode]})
        else:
            a, b = self.data.video(episode, key), self.data.video(other, key)
            first, second = a.read_bytes(), b.read_bytes()
            a.write_bytes(second), b.write_bytes(first)
        return [episode, other]

    def copied_pointer(self, episode, key):
        self.data.point(key, {episode: self.data.spans[key][self._other(episode)]})
        return self.all

    def moved_boundary(self, episode, key):
        if episode + 1 not in self.data.beside(episode):
            return []
        (file, first, middle), (*_, end) = (self.data.spans[key][e] for e in (episode, episode + 1))
        middle += self.dice.choice([-4, -3, -2, 2, 3, 4])
        self.data.point(key, {episode: (file, first, middle), episode + 1: (file, middle, end)})
        return [episode, episode + 1]

    def wrong_file(self, episode, key):
        file, spans = self.data.spans[key][self._other(episode)][0], self.data.spans[key]
        self.data.point(key, {e: (file, *spans[e][1:]) for e in self.data.beside(episode)})
        return self.all

    def bad_cell(self, episode, key):
        bad = self.dice.choice([None, b"", b"no image", numbered_png(1, SIZE)[:60]])
        cell = {"bytes": bad, "path": self.dice.choice([None, "images/lost.png"])}
        self._set_cell(episode, key, cell)
        return [episode]

    def nan(self, episode, key):
        value = self.dice.choice([np.nan, np.inf, -np.inf])
        self._set_cell(episode, self.dice.choice(["action", "observation.state"]), [0, value, 0.5])
        return [episode]

    def huge(self, episode, key):
        value = self.dice.choice([1e4, -1e12, 3e38, 1e60, -1e200])
        self._set_cell(episode, self.dice.choice(["action", "observation.state"]), [0, value, 0.5])
        return [episode]

    def unknown_task(self, episode, key):
        self._set_cell(episode, "task_index", 7)
        return [episode]

    def ragged_row(self, episode, key):
        self._set_cell(episode, "action", self.dice.choice([None, [0.5], [0.5] * 4]))
        return self.data.beside(episode)

    def blank_task(self, episode, key):
        if self.data.is_shared:
            blank = self.data.root / "meta/tasks.parquet"
            edit_table(
                blank, lambda table: table.drop_columns("task").append_column("task", [[""]])
            )
        return []

    def stray(self, episode, key):
        write_video(self.data.video(90, key), range(self.dice.randint(5, 60)), size=SIZE)
        return self.all

    def damaged(self, episode, key):
        self.data.damage(episode, self.dice.randrange(self.data.lengths[episode]), key)
        return self.data.beside(episode)

    def cut_video(self, episode, key):
        self._cut(self.data.video(episode, key))
        return self.data.beside(episode)

    def lost_video(self, episode, key):
        self.data.video(episode, key).unlink()
        return self.data.beside(episode)

    def lost_camera(self, episode, key):
        shutil.rmtree(self.data.video(episode, key).parent)
        return []

    def cut_table(self, episode, key):
        self._cut(self.data.table(episode))
        return self.data.beside(episode)

    def lost_table(self, episode, key):
        self.data.table(episode).unlink()
        return self.data.beside(episode)

    def lost_videos(self, episode, key):
        shutil.rmtree(self.data.root / "videos")
        return []

    def broken_entry(self, episode, key):
        fields = [
            {"root": self.data.root / "absent"},
            {"episodes": [0, 99]},
            {"action_index": [5]},
            {"action_index": [0, 1], "robot_type": "other"},
            {"cameras": ["side"]},
            {"data_features_name_mapping": {"response": "timestamp"}},
            {"image_transforms": {"enable": True, "colour": 1}},
        ]
        if self.dice.random() < 0.2:
            edit_info(self.data.root, fps=0)
        else:
            self.entry |= self.dice.choice(fields)
        return self.all

    def _other(self, episode):
        return self.dice.choice([other for other in self.all if other != episode])

    def _set_cell(self, episode, column, cell):
        def change(cells):
            cells[self.dice.randrange(len(cells))] = cell
            return cells

        self.data.edit_rows(episode, column, change)

    def _cut(self, path):
        path.write_bytes(path.read_bytes()[: self.dice.randrange(path.stat().st_size // 2)])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_mended_mixture_passes_and_streams_the_right_pictures(cli, tmp_path, seed):
    dice = random.Random(seed)
    cases = {name: Case(tmp_path / name, dice) for name in "abc"}
    faults = {name: list(case.spoil()) for name, case in cases.items()}
    sound = cases["sound"] = Case(tmp_path / "sound", dice)
    entries = [case.entry for case in cases.values()]
    dice.shuffle(entries)
    mixture = write_mixture(tmp_path / "mix.json", entries, val_split_ratio=dice.choice([0, 0.3]))
    flags, mended = dice.choice([[], ["--images"]]), tmp_path / "mended.json"

    first = cli("check", mixture, "--write", mended, *flags)
    again = cli("check", mended, "--images", "--write", tmp_path / "again.json")
    print(faults, first.out, first.err, again.out)  # Shown only if the test fails.
    assert again.code == 0
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(mended.read_text())

    shown = streamed(mended)
    for (name, episode, frame), numbers in shown.items():
        right = {slot: cases[name].picture(episode, frame, slot) for slot in numbers}
        assert numbers == right, (name, episode, frame)
        assert numbers or {"lost_camera", "lost_videos", "lost_video"} & set(faults[name])
    # Leaving everything out would pass too.
    for name, case in cases.items():
        kept = {episode for own, episode, _ in shown if own == name}
        assert kept >= set(case.all) - case.at_risk, name
    assert len(shown["sound", 0, 0]) == max(1, len(sound.data.cameras))
