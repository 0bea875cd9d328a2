"""Every fault in a mixture's data, found in one pass that never stops at the first."""

from robomix.checks.inputs import require_not_input
from robomix.checks.mend import write_mended
from robomix.checks.page import write_page
from robomix.checks.run import check_mixture
from robomix.checks.text import lines

__all__ = ["check_mixture", "lines", "require_not_input", "write_mended", "write_page"]
