"""RLDS datasets, such as those of Open X-Embodiment, read without TensorFlow."""

from robomix.sources.rlds.source import RldsSource

__all__ = ["RldsSource"]
