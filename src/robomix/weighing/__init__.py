"""Learning a mixture's weights, and ranking its episodes, with tiny proxies. Needs PyTorch."""

from robomix.weighing.run import weigh, write_weights

__all__ = ["weigh", "write_weights"]
