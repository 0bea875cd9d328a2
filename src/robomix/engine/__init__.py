"""Where independent tasks run: on this machine's cores, or on a Ray cluster."""

from robomix.engine.local import Engine, LocalEngine, in_order, thread_count

__all__ = ["Engine", "LocalEngine", "in_order", "thread_count"]
