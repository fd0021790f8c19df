# Two targets: `site`, and `coordinator`, which adds nginx. `fedtab ... --compose` builds them.
# By hand, from the top of a checkout:  docker build -f deploy/Dockerfile --target site .
# If there is a folder `wheels` there, libraries come from it alone. See docs/compose.md.
ARG BASE_IMAGE=python:3.11-slim

# A stage of its own, so that the wheels stay out of the image.
FROM ${BASE_IMAGE} AS libraries
# The brackets make the folder optional.
COPY requirements/runtime.txt wheel[s] /wheels/
# Containers are read-only, so bytecode that is missing here would be compiled at every start.
RUN set -e; \
    if ls /wheels/*.whl >/dev/null 2>&1; then offline="--no-index --find-links=/wheels"; fi; \
    python3 -m venv /opt/venv; \
    /opt/venv/bin/pip install --quiet --no-cache-dir --disable-pip-version-check $offline \
        --constraint /wheels/runtime.txt uv; \
    /opt/venv/bin/uv pip install --quiet --no-cache --python /opt/venv $offline \
        --requirement /wheels/runtime.txt; \
    cd /opt/venv/lib/python3*/site-packages; \
    rm -rf /wheels tensorflow/include pyarrow/include pandas/tests scipy/*/tests sklearn/*/tests; \
    /opt/venv/bin/python -m compileall -qq -j0 --invalidation-mode unchecked-hash .

FROM ${BASE_IMAGE} AS site
COPY --from=libraries /opt/venv /opt/venv
COPY pyproject.toml /opt/fedtab/
COPY fedtab /opt/fedtab/fedtab
COPY serverapp /opt/fedtab/serverapp
COPY clientapp /opt/fedtab/clientapp
COPY deploy /opt/fedtab/deploy
# The runs folder is mounted at its path on the host, which may be under /root.
RUN chmod -R a+rX /opt/fedtab && chmod 755 /root && /opt/venv/bin/python -m compileall -q /opt/fedtab
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/fedtab PYTHONUNBUFFERED=1 HOME=/tmp USER=fedtab
USER 10001:10001

FROM site AS coordinator
USER root
RUN test -x /usr/sbin/nginx || { \
        apt-get update && apt-get install -y --no-install-recommends nginx-light \
        && rm -rf /var/lib/apt/lists; \
    }
USER 10001:10001
