#!/bin/sh
# Remove the containers that up.sh started. Run folders stay.
set -eu
exec "$(dirname "$0")/../.venv/bin/fedtab" down
