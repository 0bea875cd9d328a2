"""How quickly `robomix explore` responds in a real browser, with 1,000 datasets already indexed.

Each generated dataset has 100 episodes and one camera. `--quick` uses a tenth of the datasets, and
`--corpus FOLDER` keeps the datasets and their index there for the next run.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.generated import scratch
from benchmarks.measure import CHECKOUT, Row, publish, run_process
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset
from tests.support.explore import chromium

EPISODES = 100
REPEATS = 3
_ROWS = "data/chunk-000/file-000.parquet"


def write_corpus(folder: Path, count: int) -> Path:
    """Write and index `count` datasets unless they exist, and return their mixture file."""
    mixture = folder / f"mixture_{count}.yaml"
    if not mixture.exists():
        first = folder / "data" / "set_0000"
        shutil.rmtree(first.parent, ignore_errors=True)
        lengths = np.random.default_rng(0).integers(60, 141, EPISODES).tolist()
        tasks = [f"put block {number} in the bowl" for number in range(EPISODES)]
        make_dataset(first, lengths=lengths, dims=6, tasks=tasks, robot_type="arm")
        add_video(first, "observation.images.top", size=(480, 640))
        names = [f"set_{number:04d}" for number in range(count)]
        for seed, name in enumerate(names[1:]):
            _write_variant(first, first.with_name(name), seed)
        entries = (f"  - root: data/{name}\n    control_mode: joint\n" for name in names)
        mixture.write_text(f"datasets:\n{''.join(entries)}")
    run_process([sys.executable, "-m", "robomix", "plan", mixture, "--json"])
    return mixture


def _write_variant(first: Path, root: Path, seed: int) -> None:
    """Write a dataset with motions of its own. Its metadata and video are links to `first`."""
    shutil.copytree(first, root, copy_function=os.link)
    table, rng = pq.read_table(first / _ROWS), np.random.default_rng(seed)
    episodes, frames = table["episode_index"].to_numpy(), table["frame_index"].to_numpy()
    speed, phase = rng.uniform(0.03, 0.2, (EPISODES, 6)), rng.uniform(0, 7, (EPISODES, 6))
    for name, lag in (("action", 0), ("observation.state", 2)):
        values = np.sin((frames[:, None] - lag) * speed[episodes] + phase[episodes])
        cells = pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), 6)
        table = table.set_column(table.column_names.index(name), name, cells)
    (root / _ROWS).unlink()
    pq.write_table(table, root / _ROWS)


def run(quick: bool = False, corpus: Path | None = None) -> list[Row]:
    count = 100 if quick else 1000
    with nullcontext(corpus) if corpus else scratch(gib=2) as folder, chromium() as browser:
        os.environ["ROBOMIX_CACHE"] = str(folder / "cache")
        mixture = write_corpus(folder, count)
        visits = [_visit(browser, mixture) for _ in range(REPEATS)]
    rows = []
    for step in visits[0]:
        seconds, server_seconds = zip(*(visit[step] for visit in visits), strict=True)
        rows.append(
            Row(
                f"`explore`, {count:,} datasets: {step}",
                f"{statistics.median(seconds):.2f} s (at most {max(seconds):.2f} s)",
                result=f"{statistics.median(server_seconds):.2f} s of the server's CPU time",
            )
        )
    return rows


class _Stopwatch:
    """Measures the wall time and the server's CPU time, from one lap to the next."""

    def __init__(self, server: psutil.Process) -> None:
        self._server, self._wall, self._cpu = server, time.perf_counter(), 0.0

    def lap(self) -> tuple[float, float]:
        wall, cpu = self._wall, self._cpu
        self._wall, self._cpu = time.perf_counter(), sum(self._server.cpu_times()[:2])
        return self._wall - wall, self._cpu - cpu


def _visit(browser, mixture: Path) -> dict[str, tuple[float, float]]:
    """Start the command and use the app at once, while it is still checking the data."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    command = [sys.executable, "-m", "robomix", "explore", mixture]
    with psutil.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as server:
        stopwatch, laps = _Stopwatch(server), {}
        try:
            page.goto(server.stdout.readline().strip())
            _wait_for(page, "#datasets tbody tr")
            laps["from the command to the first screen"] = stopwatch.lap()
            _wait_for(page, "#distributions figure")
            laps["then its tasks and distributions"] = stopwatch.lap()

            page.dispatch_event("#tabs a[href='/episodes']", "click")
            _wait_for(page, "#episodes tbody tr")
            laps["opening the table of episodes"] = stopwatch.lap()

            sorts = []
            for column in ("frames", "task", "split", "idle", "findings"):
                page.dispatch_event(f"th[data-column={column}] button", "click")
                _wait_for(page, f"th[data-column={column}][aria-sort]")
                sorts.append(stopwatch.lap())
            laps["the slowest of five sorts"] = max(sorts)

            page.dispatch_event("td[data-column=episode] a", "click")
            _wait_for(page, ".cameras")
            page.keyboard.press("Space")
            _wait_for(page, ".cameras[data-frame]:not([data-frame='0'])")
            laps["from a click on an episode until it plays"] = stopwatch.lap()
            return laps
        finally:
            server.terminate()
            page.close()


def _wait_for(page, selector: str) -> None:
    """Wait until an element exists. Playwright's own waits poll too rarely for a measurement."""
    page.evaluate(
        """async (selector) => {
            const deadline = performance.now() + 120_000;
            while (!document.querySelector(selector)) {
                if (performance.now() > deadline) throw new Error(`${selector} did not appear.`);
                await new Promise(requestAnimationFrame);
            }
        }""",
        selector,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--corpus", type=lambda text: Path(text).absolute())
    publish("explore", run(**vars(parser.parse_args())))
