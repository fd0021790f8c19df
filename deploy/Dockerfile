# `fedtab ... --compose` builds this. By hand, from the top of a checkout:
#   docker build -f deploy/Dockerfile [--build-arg ROLE=site] .
# If a folder `wheels` there has wheels, libraries come from it alone. If it has a pip.conf, that
# names the mirror. See docs/compose.md.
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

# Apart, so that the image holds neither the wheels nor a mirror's password.
FROM ${BASE_IMAGE} AS libraries
# The brackets make the folder optional.
COPY requirements/runtime.txt wheel[s] /wheels/
# Containers are read-only, so bytecode that is missing here would be compiled at every start.
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then offline="--no-index --find-links=/wheels"; fi; \
    python3 -m venv /opt/venv; \
    PIP_CONFIG_FILE=/wheels/pip.conf /opt/venv/bin/python -m pip install --quiet --no-cache-dir \
        --disable-pip-version-check --no-deps --no-compile $offline -r /wheels/runtime.txt; \
    cd /opt/venv/lib/python3*/site-packages; \
    rm -rf tensorflow/include pyarrow/include pandas/tests \
        numpy/*/tests scipy/*/tests sklearn/*/tests; \
    /opt/venv/bin/python -m compileall -q -j0 --invalidation-mode unchecked-hash .

FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/fedtab PYTHONUNBUFFERED=1 HOME=/tmp USER=fedtab
ARG ROLE=coordinator
# The runs folder is mounted at its path on the host, which may be under /root.
RUN chmod 755 /root \
    && if [ "$ROLE" = coordinator ] && [ ! -x /usr/sbin/nginx ]; then \
        apt-get update && apt-get install -y --no-install-recommends nginx-light \
        && rm -rf /var/lib/apt/lists; \
    fi
USER 10001:10001
COPY --from=libraries /opt/venv /opt/venv
COPY --from=sources /opt/fedtab /opt/fedtab
