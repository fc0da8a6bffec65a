# From the root of the checkout: docker build --file cluster/Dockerfile --tag REGISTRY/inferaudit:latest .
# For `replay`, add --build-arg REPLAY=1. That installs torch with its CUDA libraries, several GB, and runs on CPUs too.
# Ray's own image has what KubeRay and the cluster launcher call on a node. Its tag follows requirements.lock.
FROM rayproject/ray:2.61.0-py311

WORKDIR /home/ray/inferaudit

# The dependencies come first, so that a change to the source rebuilds only the small layers.
COPY --chown=ray:users requirements.lock ./
RUN pip install --no-cache-dir --requirement requirements.lock

ARG REPLAY=
COPY --chown=ray:users tests/replay/requirements.txt replay.lock
RUN if [ -n "$REPLAY" ]; then \
      pip install --no-cache-dir --requirement requirements.lock --requirement replay.lock \
      && python -c "import accelerate, gguf, torch, transformers"; \
    fi

COPY --chown=ray:users pyproject.toml README.md ./
COPY --chown=ray:users lib lib
COPY --chown=ray:users jobs jobs
RUN pip install --no-cache-dir --no-deps . && inferaudit --version

# Each task has one core, and polars would otherwise size its pool to the whole node.
ENV POLARS_MAX_THREADS=1 \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_USAGE_STATS_ENABLED=0
