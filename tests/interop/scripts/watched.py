"""`python -m robomix`, noting each batch that the trainer draws in `$DRAWN.RANK.jsonl`.

With `$KILL_AT`, the process is killed as it asks for the batch of that number.
"""

import itertools
import json
import os
import runpy
import signal

from robomix import Stream


def watch():
    draw, numbers = Stream.__next__, itertools.count(1)

    def noted(stream):
        if str(next(numbers)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        batch = draw(stream)
        places = zip(batch["episode"].tolist(), batch["frame"].tolist(), strict=True)
        samples = [[name, *place] for name, place in zip(batch["dataset"], places, strict=True)]
        with open(f"{os.environ['DRAWN']}.{os.environ.get('RANK', 0)}.jsonl", "a") as file:  # noqa: PTH123
            file.write(json.dumps(samples) + "\n")
        return batch

    Stream.__next__ = noted


def main():
    watch()
    runpy.run_module("robomix", run_name="__main__")


if __name__ == "__main__":
    main()
