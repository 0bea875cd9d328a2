"""OpenTau as a trainer: its launcher, the files that it reads, and the output of its fit script.

Importing this package needs neither OpenTau nor PyTorch.
"""

from pathlib import Path

from robomix.integrations.launching import Request, require_installed
from robomix.integrations.opentau import fit_script
from robomix.integrations.opentau.mixture import export_bundle

__all__ = ["export_bundle", "fit_script", "launch"]


def launch(request: Request) -> Path:
    require_installed("opentau", "With Python 3.10, run `pip install opentau`")
    import robomix.torch  # noqa: F401  (sets up OpenMP, so it comes before torch)
    from robomix.integrations.opentau.launcher import run

    return run(request)
