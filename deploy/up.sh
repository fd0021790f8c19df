#!/bin/sh
# Start a SuperLink and its SuperNodes in containers: on the demo data, or on the folder given.
set -eu
checkout=$(dirname "$0")/..
make --silent -C "$checkout" install
exec "$checkout/.venv/bin/fedtab" up --compose "$@"
