"""`robomix explore`: a local web app that shows a mixture as the model gets it."""

from robomix.tools.explore.command import explore

__all__ = ["explore"]
