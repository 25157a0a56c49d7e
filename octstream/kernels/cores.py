"""How many threads to run."""

from functools import cache


@cache
def cores() -> int:
    """The cores that this process may use, after its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()
