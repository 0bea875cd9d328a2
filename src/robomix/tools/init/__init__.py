"""`init`: from a folder of datasets to a mixture file that trains as it is written."""

from robomix.tools.init.drafting import InitReport, init

__all__ = ["InitReport", "init"]
