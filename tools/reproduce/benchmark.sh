#!/usr/bin/env bash
# The tables of docs/benchmark.md, into outputs/benchmark: benchmark.sh [streets] [rooms]. Run it again to resume.
set -euo pipefail
cd "$(dirname "$0")/../.."
[ $# -gt 0 ] || set -- streets rooms
for scenes in "$@"; do
  [[ $scenes =~ ^(streets|rooms)$ ]] || { echo "Give streets or rooms, not '$scenes'." >&2 && exit 1; }
done
tools/reproduce/render.sh # with no argument, this only checks that the meshes are installed

# row NAME CONFIG
row() {
  local run=work_dirs/benchmark/$1 weights
  panoomni train "$2" --resume --work-dir "$run"
  weights=$run/best.pth # which only a staged run has
  [ -e "$weights" ] || weights=$run/$(basename "$(cat "$run/last_checkpoint")")
  [ "$run/report_test.json" -nt "$weights" ] || panoomni test "$2" "$weights" --work-dir "$run"
  runs+=("$run")
}

for scenes in "$@"; do
  runs=()
  if [ "$scenes" = streets ]; then
    panoomni convert rendered-streets --frames 500 50 100 --seed 1 --rig spheriverse --out-dir data/rendered-streets-car
    row omniact3d configs/omniact3d/streets.py
    row unadapted configs/omniact3d/ablations/unadapted.py
    for project in FCOS3D PGD PinholeViews BEVDet DETR3D; do
      name=$(tr '[:upper:]' '[:lower:]' <<< $project)
      row "$name" "projects/$project/configs/${name}_r18_rendered_streets.py"
    done
    metrics=(pano/{mAP,NDS3,mATE,mASE,mAOE})
  else
    # The rows read only the first rooms of a larger set, which converting again would cut down.
    [ -e data/rendered-rooms/rendered-rooms_infos_test.pkl ] || tools/reproduce/render.sh rooms
    row panogsdet configs/panogsdet/benchmark.py
    row tr3d projects/TR3D/configs/tr3d_rendered_rooms.py
    row imvoxelnet projects/ImVoxelNet/configs/imvoxelnet_r18_rendered_rooms.py
    metrics=(mAP_0.25 mAP_0.50)
  fi
  panoomni report "${runs[@]}" --metrics "${metrics[@]}" --out-dir "outputs/benchmark/$scenes"
done
