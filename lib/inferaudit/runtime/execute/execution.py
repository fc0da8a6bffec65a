"""How a job runs. Nothing here changes its answer."""

import os
from dataclasses import dataclass

from inferaudit.errors import InputError


@dataclass(frozen=True)
class Execution:
    ray: str | None = None
    """`"local"` for a private cluster, or a cluster's address. Without it, threads, except inside a Ray job."""
    workers: int | None = None
    """Tasks at a time. The default is every core of the machine or cluster."""
    shard_size: int = 32 * 2**20
    work_dir: str | os.PathLike[str] | None = None
    """Finished shards are kept here, and reused by later runs."""
    progress: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError("--workers must be at least 1")
        if self.shard_size < 1:
            raise InputError("--shard-size must be at least 1 byte")


def inside_ray_job() -> bool:
    # RAY_ADDRESS alone proves nothing: users export it.
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "RAY_ADDRESS" in os.environ


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
