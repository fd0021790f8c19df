# `fedtab ... --compose` builds this. By hand, from the top of a checkout:
#   docker build -f deploy/Dockerfile [--build-arg ROLE=site] .
# If there is a folder `wheels` there, libraries come from it alone. See docs/compose.md.
ARG BASE_IMAGE=python:3.11-slim

# Apart, because every step that comes after the libraries is slow on some storage drivers.
FROM ${BASE_IMAGE} AS sources
COPY pyproject.toml /opt/fedtab/
COPY fedtab /opt/fedtab/fedtab
COPY serverapp /opt/fedtab/serverapp
COPY clientapp /opt/fedtab/clientapp
COPY deploy /opt/fedtab/deploy
RUN python3 -m compileall -q --invalidation-mode unchecked-hash /opt/fedtab \
    && chmod -R a+rX /opt/fedtab

FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/fedtab PYTHONUNBUFFERED=1 HOME=/tmp USER=fedtab
ARG ROLE=coordinator
# The runs folder is mounted at its path on the host, which may be under /root.
RUN chmod 755 /root \
    && if [ "$ROLE" = coordinator ] && [ ! -x /usr/sbin/nginx ]; then \
        apt-get update && apt-get install -y --no-install-recommends nginx-light \
        && rm -rf /var/lib/apt/lists; \
    fi
# The brackets make the folder optional.
COPY requirements/runtime.txt wheel[s] /wheels/
# Containers are read-only, so bytecode that is missing here would be compiled at every start.
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then offline="--no-index --find-links=/wheels"; fi; \
    python3 -m venv /opt/venv; \
    pip install --quiet --no-cache-dir --disable-pip-version-check $offline \
        --constraint /wheels/runtime.txt uv; \
    uv pip install --quiet --no-cache --python /opt/venv $offline --requirement /wheels/runtime.txt; \
    cd /opt/venv/lib/python3*/site-packages; \
    rm -rf /wheels tensorflow/include pyarrow/include pandas/tests \
        numpy/*/tests scipy/*/tests sklearn/*/tests; \
    python -m compileall -q -j0 --invalidation-mode unchecked-hash .
COPY --from=sources /opt/fedtab /opt/fedtab
USER 10001:10001
