"""The stream against LeRobot's loader: python -m benchmarks.stream [--quick]

Both sides read batches of 64 with 50-step chunks under a global shuffle, with no workers on one
core and with two workers on two. Rates are medians of three spells after a warm-up, with the
files in the page cache. robomix streams `real.json` without images and `video.json` with them; it
also normalizes, tokenizes and resizes to 224x224, none of which LeRobot's loader does. LeRobot
cannot mix datasets, so it loads a v3.0 copy of each in turn, and its time per sample is averaged
with the mixture's shares. Where LeRobot is not installed, the peer is a per-sample loader written
here, and the table says so. Memory is the median resident size of a fresh process over the first
and the last tenth of 100,000 samples, after 20,000 that fill the workers' buffers.
"""

import json
import os
import random
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from unittest import mock

import av
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import robomix
from benchmarks.measure import CHECKOUT, SHARED, Peer, Row, peer, publish, run_process
from benchmarks.throughput import samples_per_second
from robomix.engine import LocalEngine
from robomix.errors import readable
from robomix.mixture import RobotEntry
from robomix.stream.caching import CacheBuild

BATCH_SIZE = 64
CHUNK_SIZE = 50
SIZE = (224, 224)
WORKERS = (0, 2)
ONE_THREAD = {"ROBOMIX_THREADS": "1", "OMP_NUM_THREADS": "1"}
FLAT_MIB = 32
MEMORY_WARM_UP = 20_000

Rates = list[float]
"""Samples per second for each of `WORKERS`."""


def run(quick: bool = False) -> list[Row]:
    seconds = 1 if quick else 5
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", robomix.RobomixWarning)
        with mock.patch.dict(os.environ, ONE_THREAD, ROBOMIX_CACHE=f"{folder}/cache"):
            return _rows(Path(folder), seconds, 20_000 if quick else 100_000)


def _rows(scratch: Path, seconds: float, memory_samples: int) -> list[Row]:
    numbers, video = (_fitted(name, scratch / name) for name in ("real", "video"))
    label, peer_numbers, peer_video = _peer_rates(numbers[0], video[0], scratch, seconds)
    rows = _compared("without images", _ours(numbers, None, seconds), label, peer_numbers, 100)
    rows += _compared("decoding video", _ours(video, SIZE, seconds), label, peer_video, 1.5)
    rows.append(_memory("without images", scratch / "real", None, memory_samples))
    for storage, target in (("jpeg", None), ("exact", 30)):
        rows.append(_build_cache(video[0], storage))
        rates = _ours(video, SIZE, seconds)
        rows += _compared(f"from the {storage} frame cache", rates, label, peer_video, target)
    rows.append(_memory("from the exact frame cache", scratch / "video", SIZE, memory_samples))
    return rows


def _open(name: str) -> robomix.Mixture:
    return robomix.Mixture.open(SHARED / "mixtures" / f"{name}.json", chunk_size=CHUNK_SIZE)


def _fitted(name: str, out: Path) -> tuple[robomix.Mixture, robomix.Bundle]:
    mixture = _open(name)
    bundle = robomix.fit(mixture, total_chunks=20_000)
    bundle.save(out)
    return mixture, bundle


def _ours(pair: tuple, size: tuple[int, int] | None, seconds: float) -> Rates:
    rates = []
    for workers in WORKERS:
        with robomix.Stream(*pair, BATCH_SIZE, workers=workers, image_size=size) as stream:
            rates.append(samples_per_second(stream, BATCH_SIZE, workers, seconds))
    return rates


def _compared(work: str, ours: Rates, label: str, theirs: Rates, target: float | None) -> list[Row]:
    return [
        Row(
            f"Stream {work}, {workers or 'no'} workers",
            f"{own:,.0f} samples/s",
            f"{other:,.0f} ({label})",
            f"{own / other:,.1f}x",
            f"{target}x" if target else "",
            own / other >= target if target else None,
        )
        for workers, own, other in zip(WORKERS, ours, theirs, strict=True)
    ]


def _build_cache(mixture: robomix.Mixture, storage: str) -> Row:
    build, start = CacheBuild(mixture, SIZE, storage), time.perf_counter()
    written = build.run(LocalEngine()).written_bytes
    frames = sum(cost.frames for cost in build.costs)
    rate = f"{frames / (time.perf_counter() - start):,.0f} frames/s"
    each = f"{readable(written / frames)} a frame"
    return Row(f"Filling the {storage} frame cache, one thread", rate, result=each)


def _memory(work: str, bundle: Path, size: tuple[int, int] | None, count: int) -> Row:
    script = f"from benchmarks.stream import print_memory as p; p({str(bundle)!r}, {size}, {count})"
    before, after = json.loads(run_process([sys.executable, "-c", script]).stdout)
    return Row(
        f"Memory over {count:,} samples {work}, 2 workers",
        f"{before:,.0f} MiB, then {after:,.0f} MiB",
        result=f"{after - before:+,.0f} MiB",
        target=f"flat (within {FLAT_MIB} MiB)",
        met=after - before < FLAT_MIB,
    )


def print_memory(bundle: str, size: tuple[int, int] | None, count: int) -> None:
    """Print the resident MiB at the start and the end: medians, as batches come and go."""
    pair = _open(Path(bundle).name), robomix.Bundle.load(bundle)
    stream = robomix.Stream(*pair, BATCH_SIZE, workers=2, image_size=size)
    process, resident = psutil.Process(), []
    for _ in islice(stream, MEMORY_WARM_UP // BATCH_SIZE, (MEMORY_WARM_UP + count) // BATCH_SIZE):
        resident.append(process.memory_info().rss / 2**20)
    first, *_, last = np.array_split(resident, 10)
    print([float(np.median(first)), float(np.median(last))])


def _peer_rates(
    numbers: robomix.Mixture, video: robomix.Mixture, scratch: Path, seconds: float
) -> tuple[str, Rates, Rates]:
    """The peer's name, and its rates on the two mixtures."""
    cases = [(entry, False, seconds / 4) for entry in numbers.robots]
    cases += [(entry, True, seconds) for entry in video.robots]
    if lerobot := peer("lerobot"):
        label, rates = "LeRobot", _lerobot_rates(lerobot, cases, scratch)
    else:
        label, rates = "a per-sample loader", [_per_sample_rates(*case) for case in cases]
    per_sample, split = 1 / np.array(rates), len(numbers.robots)
    return (
        label,
        (1 / (list(numbers.shares.values()) @ per_sample[:split])).tolist(),
        (1 / (list(video.shares.values()) @ per_sample[split:])).tolist(),
    )


def _lerobot_rates(lerobot: Peer, cases: list, scratch: Path) -> list[Rates]:
    job = {"batch_size": BATCH_SIZE, "chunk_size": CHUNK_SIZE, "workers": WORKERS, "cases": []}
    for number, (entry, with_video, seconds) in enumerate(cases):
        root = _copy(entry, scratch / f"copy{number}", with_video)
        job["cases"].append({"root": str(root), "seconds": seconds})
    (scratch / "job.json").write_text(json.dumps(job))
    command = [lerobot.python, CHECKOUT / "benchmarks" / "lerobot_loader.py", scratch / "job.json"]
    done = run_process(command, lerobot.env | {"HF_HOME": str(scratch / "hf")})
    return json.loads(done.stdout.splitlines()[-1])


def _copy(entry: RobotEntry, root: Path, with_video: bool) -> Path:
    """A writable copy of the entry's episodes, which declares cameras only if they are wanted."""
    for source in entry.source.root.rglob("*"):
        relative = source.relative_to(entry.source.root)
        if source.is_file() and (with_video or relative.parts[0] != "videos"):
            (root / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / relative)
    info = json.loads((root / "meta/info.json").read_text())
    for key in () if with_video else entry.info.cameras:
        del info["features"][key]
    kept = entry.whole.episodes.tolist()
    if info["codebase_version"] != "v3.0":
        _prepare_v2(root, kept, entry.fps)
    info |= {"total_episodes": len(kept), "total_frames": entry.whole.frames}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def _prepare_v2(root: Path, kept: list[int], fps: float) -> None:
    for path in root.glob("data/*/episode_*.parquet"):
        if int(path.stem.split("_")[1]) not in kept:
            path.unlink()
            continue
        # LeRobot finds frames by timestamp, and dobot_cr5's clock runs past the end of its videos.
        table = pq.read_table(path)
        on_grid = pa.array(np.arange(len(table)) / fps, pa.float32())
        column = table.schema.get_field_index("timestamp")
        pq.write_table(table.set_column(column, "timestamp", on_grid), path)
    for path in root.glob("meta/episodes*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(n for n in lines if json.loads(n)["episode_index"] in kept))


def _per_sample_rates(entry: RobotEntry, with_video: bool, seconds: float) -> Rates:
    """The usual way: look up each sample's rows in an Arrow table, and seek to its frames."""
    episodes = entry.whole.episodes.tolist()
    root, index = entry.source.root, entry.source.index
    segments = [segment for episode in episodes for segment in index.segments[index.slots[episode]]]
    table = pa.concat_tables(pq.read_table(root / f).slice(start, n) for f, start, n in segments)

    def sample(row: int) -> list:
        [episode], [frame] = entry.locate([row])
        steps = np.minimum(np.arange(row, row + CHUNK_SIZE), len(table) - 1)
        values = [
            np.array(table["action"].take(steps).to_pylist()),
            table.slice(row, 1).to_pylist(),
        ]
        for key in entry.cameras.values() if with_video else ():
            clip = entry.source.clip(episode, key)
            values.append(_seek(clip.path, (clip.span or [0])[0] + frame / entry.fps))
        return values

    def batches(workers: int) -> Iterator[list]:
        with ThreadPoolExecutor(max(workers, 1)) as pool:
            while True:
                yield list(pool.map(sample, random.choices(range(len(table)), k=BATCH_SIZE)))

    return [samples_per_second(batches(n), BATCH_SIZE, n, seconds) for n in WORKERS]


def _seek(path: Path, seconds: float) -> np.ndarray:
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        container.seek(int(seconds / stream.time_base), stream=stream)
        frame = next(frame for frame in container.decode(stream) if frame.time > seconds - 1e-3)
        return frame.to_ndarray(format="rgb24")


if __name__ == "__main__":
    publish("stream", run(quick="--quick" in sys.argv))
