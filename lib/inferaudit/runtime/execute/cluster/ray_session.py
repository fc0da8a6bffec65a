"""Starting or joining the Ray cluster that the user named, and no other."""

from __future__ import annotations

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from typing import Any

import inferaudit
from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import scope
from inferaudit.runtime.execute.cluster import ray_internals
from inferaudit.runtime.execute.cluster.loopback import environment, private_settings
from inferaudit.runtime.execute.execution import inside_ray_job, local_cores
from inferaudit.runtime.storage import s3_client

# Summaries are small, and Ray spills to disk what does not fit.
_LOCAL_OBJECT_STORE_BYTES = 512 * 2**20
# By default a task that runs out of memory is retried for ever.
_LOCAL_CONFIG = {"task_oom_retries": 3}
# Ray keeps the first token that a process uses, so every private cluster must have the same.
_LOCAL_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_session(address: str | None, workers: int | None) -> Iterator[dict[str, str | None]]:
    """Yields the variables that workers must set. With no address, this is a Ray job's own cluster."""
    if address == "local":
        with _private_cluster(workers or local_cores()):
            # The workers started with the private home folder, which has no AWS profile.
            yield {"HOME": os.environ.get("HOME"), **s3_client.worker_variables()}
        return
    if address and address.startswith(("http://", "https://", "ray://")):
        raise InputError(f"--ray takes the head's HOST:PORT (usually port 6379). For {address}, use 'ray job submit'.")
    with environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}):
        # A job has shipped the source already, and Ray refuses to be told twice.
        shipped = None if inside_ray_job() else {"py_modules": [os.path.dirname(inferaudit.__file__)]}
        with _connected(address or os.environ["RAY_ADDRESS"], runtime_env=shipped):
            yield s3_client.worker_variables()


@contextmanager
def _private_cluster(cores: int) -> Iterator[None]:
    with ExitStack() as stack:
        # Ray's sockets live here, and a socket's path holds only about 100 bytes.
        parent = None if len(tempfile.gettempdir()) < 20 else "/tmp"
        folder = stack.enter_context(scope.temporary_folder("ia", parent))
        private = private_settings(folder) | {"RAY_AUTH_TOKEN": _LOCAL_TOKEN}
        home = {"HOME": private.pop("HOME"), "PYTHONUSERBASE": site.getuserbase()}
        stack.enter_context(environment(private))
        with environment(home):
            stack.enter_context(ray_internals.on_loopback())
            options = {"num_cpus": cores, "num_gpus": 0, "object_store_memory": _LOCAL_OBJECT_STORE_BYTES}
            stack.enter_context(
                _connected("local", include_dashboard=False, _system_config=dict(_LOCAL_CONFIG), **options)
            )
        yield


@contextmanager
def _connected(address: str, **options: Any) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address):
            raise InputError('This process is already connected to Ray. Pass ray="auto" to use that connection.')
        yield
        return
    # Ray announces a lost worker on standard output, where the report goes.
    with redirect_stdout(sys.stderr), ray_internals.keeping_signal_handlers(), ExitStack() as stack:
        stack.callback(scope.signals_deferred()(ray.shutdown))
        # Ray cannot stop a cluster that is half started.
        with scope.signals_deferred() if address == "local" else nullcontext():
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except Exception as error:  # Ray has no one class for a refused token, a wrong version or no answer
                raise RunFailed(f"Could not start or reach Ray at {address}: {error}") from None
        yield
