"""The whole of `robomix check`: find the problems, then write the page and the cleaned mixture."""

import os
from collections.abc import Callable
from pathlib import Path

from robomix.engine import Engine, LocalEngine
from robomix.mixture.config import MixtureSource, load_mixture
from robomix.reports.html import require_replaceable
from robomix.storage import Json
from robomix.tools.check.checking import Result, check_mixture
from robomix.tools.check.outputs import require_not_input, write_cleaned, write_page


def check(
    mixture: MixtureSource,
    *,
    images: bool | None = None,
    quick: bool = False,
    write: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    engine: Engine | None = None,
) -> Json:
    """Find every problem in a mixture's data. Bad data gives findings, not an exception.

    >>> result = robomix.check("mixture.yaml", images=True, write="clean.yaml")
    >>> [finding["kind"] for finding in result["findings"] if finding["severity"] == "error"]

    Args:
        mixture: a mixture file, a dict, or one dataset's folder or Hub id.
        images: whether you will train with images. If True, missing videos are errors. If False,
            no camera is checked. By default, the videos that are present are checked.
        quick: check each video's index of frames, instead of decoding every frame.
        write: where to write a copy of the mixture that excludes the bad episodes.
        report: where to write the findings as an HTML page.
        engine: where the work runs; this machine's cores by default.

    Returns:
        What `robomix check --json` prints: the `findings`, and the counts of `errors`, `warnings`
        and `notes`.
    """
    result, _ = check_and_write(
        mixture,
        engine or LocalEngine(),
        images=images,
        quick=quick,
        write=None if write is None else Path(write).expanduser(),
        report=None if report is None else Path(report).expanduser(),
    )
    return result.to_json()


def check_and_write(
    mixture: MixtureSource,
    engine: Engine,
    *,
    images: bool | None,
    quick: bool,
    write: Path | None,
    report: Path | None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> tuple[Result, str]:
    """Do the work of `check`, and also return in words what the cleaned mixture leaves out.

    `on_result` is called before any file is written, so that a failed write loses no findings.
    """
    config = load_mixture(mixture)
    require_not_input([path for path in (write, report) if path], mixture, config)
    if report is not None:
        require_replaceable(report)
    result = check_mixture(config, engine, images=images, quick=quick)
    on_result(result)
    if report is not None:
        source = mixture if isinstance(mixture, str | os.PathLike) else "the mixture"
        write_page(result, report, f"Check of {Path(source).name or source}", engine)
    left_out = "" if write is None else write_cleaned(result, write, mixture)
    return result, left_out
