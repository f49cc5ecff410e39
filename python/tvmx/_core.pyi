def usable_cores() -> int:
    """Count the physical cores that the calling thread's affinity and the CPU quota allow."""

def set_threads(n: int | None) -> None:
    """Run the calling thread's kernels on `n` threads.

    None means TVM_NUM_THREADS if that is set, and else `usable_cores()`. TVM never grows a
    thread's pool, so only a thread's first call can ask for more than `usable_cores()`.
    """
