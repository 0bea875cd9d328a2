"""The errors and warnings of robomix. Every message says where the problem is and how to fix it."""

from robomix.base.errors.exceptions import (
    ConfigError,
    DataError,
    RobomixError,
    TokenError,
    advised_extra,
    install_advice,
    named,
    naming,
    require_extra,
)
from robomix.base.errors.kinds import KINDS, TOKEN_WARNINGS
from robomix.base.errors.warning import (
    RobomixWarning,
    flush_warnings,
    grouped_warnings,
    warn,
    without_any_warning,
    without_warnings,
)
from robomix.base.errors.wording import listing, nearest, numbered, readable

__all__ = [
    "KINDS",
    "TOKEN_WARNINGS",
    "ConfigError",
    "DataError",
    "RobomixError",
    "RobomixWarning",
    "TokenError",
    "advised_extra",
    "flush_warnings",
    "grouped_warnings",
    "install_advice",
    "listing",
    "named",
    "naming",
    "nearest",
    "numbered",
    "readable",
    "require_extra",
    "warn",
    "without_any_warning",
    "without_warnings",
]
