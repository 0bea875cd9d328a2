"""openpi as a trainer: its launcher, and the files that it reads.

Importing this package needs neither openpi nor JAX.
"""

from pathlib import Path

from robomix.integrations.launching import Request, require_installed
from robomix.integrations.openpi.statistics import export_bundle

__all__ = ["export_bundle", "launch"]


def launch(request: Request) -> Path:
    require_installed("openpi", "Install robomix into the environment of openpi's checkout")
    from robomix.integrations.openpi.launcher import run

    return run(request)
