#!/usr/bin/env bash
# Train one shipped model from nothing, and put it in the package: weights.sh omniact3d|panogsdet
# Run it again to resume. For panogsdet, a second argument names the folder of photographs that calibrate its scores.
set -euo pipefail
cd "$(dirname "$0")/../.."
case ${1:-} in
  omniact3d)
    tools/reproduce/render.sh rooms streets
    panoomni train configs/omniact3d/geometry.py --resume
    # The later stages learn on the branch as it will be shipped, at half precision.
    branch=work_dirs/omniact3d_geometry/half.safetensors
    tools/publish_model.py work_dirs/omniact3d_geometry/best.safetensors $branch
    config=shipped options=(--cfg-options "model.parts_from.geometry=$branch")
    ;;
  panogsdet) config=rooms options=() && tools/reproduce/render.sh many-rooms ;;
  *) echo "Give omniact3d or panogsdet." >&2 && exit 1 ;;
esac
panoomni train "configs/$1/$config.py" --resume "${options[@]}"
tools/publish_model.py "work_dirs/$1_$config/best.safetensors" "panoomni/assets/$1.safetensors"
if [[ $1 == panogsdet && -n ${2:-} ]]; then
  tools/reproduce/calibrate_rooms.py panoomni/assets/panogsdet.safetensors{,} "$2"
fi
