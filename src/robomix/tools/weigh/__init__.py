"""Learning a mixture's weights, and ranking its episodes, with tiny proxies. Needs PyTorch."""

from robomix.tools.weigh.weighing import WeighReport, require_free_page, weigh, write_weights

__all__ = ["WeighReport", "require_free_page", "weigh", "write_weights"]
