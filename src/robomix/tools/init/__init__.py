"""`robomix init`: write a mixture file for a folder of datasets, ready to train on."""

from robomix.tools.init.drafting import InitReport, init

__all__ = ["InitReport", "init"]
