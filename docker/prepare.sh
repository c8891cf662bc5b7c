#!/bin/sh
# Deals the photos to four farms, makes a new server, and gives each farm its kit.
set -eu
. /opt/compose/options.sh
photos=/photos
[ -n "$OWN_PHOTOS" ] || photos=$(python -c 'from cropfed.photos.synthetic import demo_leaves; print(demo_leaves())')
rm -rf /state/server /cache/dealt
classes=$(python -c '
import sys, cropfed
try:
    print(",".join(cropfed.partition(sys.argv[1], "/cache/dealt")["farm-1"]))
except cropfed.CropfedError as error:
    sys.exit(f"Error: {error}")
' "$photos")

# shellcheck disable=SC2086  # OPTIONS holds several words.
cropfed server init /state/server --address server:9443 --classes="$classes" --recipe "$RECIPE" $OPTIONS
for farm in farm-1 farm-2 farm-3 farm-4; do
  rm -rf "/share/$farm/photos" "/share/$farm/kit"
  mv "/cache/dealt/$farm" "/share/$farm/photos"
  cropfed server invite /state/server "$farm" --out "/share/$farm/kit" >/dev/null
  printf 'format: 1\n%b\n' "$POLICY" >"/share/$farm/policy.yaml"
done
