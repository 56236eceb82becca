#!/usr/bin/env bash
# Table IV of PanoGSDet on rendered rooms, into outputs/panogsdet. Run it again to resume.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools/reproduce/render.sh many-rooms
for row in points lifting optimisation; do
  panoomni train "configs/panogsdet/rooms_$row.py" --resume
  panoomni test "configs/panogsdet/rooms_$row.py" "work_dirs/panogsdet_rooms_$row/best.pth"
done
panoomni test configs/panogsdet/rooms.py panogsdet
panoomni report work_dirs/panogsdet_rooms{_points,_lifting,_optimisation,} --out-dir outputs/panogsdet
