#!/usr/bin/env bash
# Train one shipped model from nothing, and put it in the package: weights.sh omniact3d|panogsdet
# Run it again to resume.
set -euo pipefail
cd "$(dirname "$0")/../.."
case ${1:-} in
  omniact3d) config=shipped && tools/reproduce/render.sh rooms streets ;;
  panogsdet) config=rooms && tools/reproduce/render.sh rooms ;;
  *) echo "Give omniact3d or panogsdet." >&2 && exit 1 ;;
esac
panoomni train "configs/$1/$config.py" --resume
tools/publish_model.py "work_dirs/$1_$config/best.safetensors" "panoomni/assets/$1.safetensors"
