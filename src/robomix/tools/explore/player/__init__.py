"""The endpoints of the Player screen."""

from robomix.tools.explore.player import predictions, routes

ROUTES = [*routes.ROUTES, *predictions.ROUTES]

__all__ = ["ROUTES"]
