#!/usr/bin/env bash
# The rendered scenes behind the shipped weights and the ablations: render.sh [rooms] [many-rooms] [streets]
# Scenes that are already there are kept.
set -euo pipefail
if ! compgen -G '/usr/share/sweethome3d/furniture/*.sh3f' > /dev/null; then
  echo "These scenes need real meshes. Install Debian's sweethome3d-furniture." >&2
  exit 1
fi
rooms() { panoomni convert rendered-rooms --size 896 448 "$@"; }
streets() { panoomni convert rendered-streets "$@"; }
for scenes in "$@"; do
  case $scenes in
    rooms) rooms --frames 500 100 100 ;;
    many-rooms)
      rooms --frames 4238 100 100
      rooms --frames 2118 --seed 1 --camera-height 0.5 2 --out-dir data/rendered-rooms-heights
      rooms --frames 2011 --seed 2 --camera-height 1 1.8 --out-dir data/rendered-rooms-unseen
      ;;
    streets)
      streets --frames 400 50
      streets --frames 500 50 100 --seed 1 --rig spheriverse --out-dir data/rendered-streets-car
      streets --frames 500 50 100 --seed 2 --rig panommocc --out-dir data/rendered-streets-low
      streets --frames 100 --seed 3 --rig structured3d --size 2048 1024 --camera-height 0.8 2.6 \
        --out-dir data/rendered-streets-sphere
      ;;
    *) echo "Give rooms, many-rooms or streets, not '$scenes'." >&2 && exit 1 ;;
  esac
done
