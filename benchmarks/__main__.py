"""Run the speed and memory benchmarks, each in a process of its own, and print one table.

Name some to run only those: `python -m benchmarks fit stream`.
"""

import json
import subprocess
import sys

from benchmarks.measure import CHECKOUT, RESULTS, SHARED, Row, publish

NAMES = [
    "tokenizer",
    "fit",
    "scale",
    "explore",
    "stream",
    "images",
    "video_cache",
    "workers",
    "formats",
    "bags",
    "launch",
    "groups",
    "kinematics",
    "training",
    "released",
]

if not (SHARED / "datasets").is_dir():
    sys.exit(f"The benchmarks need the real datasets in {SHARED}; see docs/project/benchmarks.md.")
rows = []
for name in sys.argv[1:] or NAMES:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    subprocess.run(command, cwd=CHECKOUT, stdout=sys.stderr, check=True)
    rows += [Row(**row) for row in json.loads((RESULTS / f"{name}.json").read_text())]
publish("all", rows)
