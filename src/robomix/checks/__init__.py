"""Every fault in a mixture's data, found in one pass that never stops at the first."""

from robomix.checks.outputs import lines, require_not_input, write_mended, write_page
from robomix.checks.run import check_mixture

__all__ = ["check_mixture", "lines", "require_not_input", "write_mended", "write_page"]
