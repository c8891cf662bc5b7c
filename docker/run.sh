#!/bin/sh
# Runs one federation, into a new folder on the host.
set -eu
. /opt/compose/options.sh
name=$(date -u +%Y%m%d-%H%M%S)
# shellcheck disable=SC2086  # OPTIONS holds several words.
cropfed server run /state/server --out "/out/$name" --wait 300 --recipe "$RECIPE" $OPTIONS
echo "On the host: $OUT/$name/report.html. Ctrl-C stops the server and the farms."
