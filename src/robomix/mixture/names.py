"""What heads are called. Stored files depend on every rule here."""


def head_key(name: str, robot_type: str, control_mode: str) -> str:
    """`robot_type::control_mode`, or the entry's deduplicated `name` if either is missing."""
    if is_blank(robot_type) or is_blank(control_mode):
        return name
    return f"{robot_type.strip()}::{control_mode.strip()}"


def is_blank(tag: str) -> bool:
    """Whether a `robot_type` or `control_mode` is empty or "unknown"."""
    return tag.strip().lower() in ("", "unknown")
