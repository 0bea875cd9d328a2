"""Where independent tasks run: on this machine's cores, or on a Ray cluster."""

from robomix.engine.local import Engine, LocalEngine, thread_count

__all__ = ["Engine", "LocalEngine", "thread_count"]
