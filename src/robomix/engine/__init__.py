"""Where independent tasks run: on this machine's cores, or on a Ray cluster."""

from robomix.engine.cluster import RayEngine
from robomix.engine.local import Engine, LocalEngine, in_order, thread_count

__all__ = ["Engine", "LocalEngine", "RayEngine", "in_order", "thread_count"]
