"""`robomix view`: a page of samples as the model gets them."""

from robomix.tools.view.viewing import view

__all__ = ["view"]
