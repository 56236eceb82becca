#!/usr/bin/env bash
# The rendered scenes behind the shipped weights and the ablations: render.sh [rooms] [streets]
# Scenes that are already there are kept.
set -euo pipefail
if ! compgen -G '/usr/share/sweethome3d/furniture/*.sh3f' > /dev/null; then
  echo "These scenes need real meshes. Install Debian's sweethome3d-furniture." >&2
  exit 1
fi
for scenes in "$@"; do
  case $scenes in
    rooms) panoomni convert rendered-rooms --frames 1000 100 200 ;;
    streets)
      panoomni convert rendered-streets --frames 100 50
      panoomni convert rendered-streets --frames 100 50 --seed 1 --rig panommocc --lat-range -25 25 \
        --out-dir data/rendered-streets-low
      ;;
    *) echo "Give rooms or streets, not '$scenes'." >&2 && exit 1 ;;
  esac
done
