"""Learning a mixture's weights, and ranking its episodes, with tiny proxies. Needs PyTorch."""

from robomix.weighing.run import require_free_page, weigh, write_weights

__all__ = ["require_free_page", "weigh", "write_weights"]
