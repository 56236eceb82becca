#!/usr/bin/env bash
# The tables of OmniAct3D on rendered streets, into outputs/omniact3d. Run it again to resume.
# If data/kitti has been converted, the modules are also tested on its training frames, which they never saw.
set -euo pipefail
cd "$(dirname "$0")/../.."
configs=configs/omniact3d
staged=work_dirs/omniact3d_streets
rows=work_dirs/omniact3d_ablations

score() { panoomni test "$configs/$1" "$2/best.pth" --work-dir "$rows/$3" "${@:4}"; }
table() { (cd "$rows" && panoomni report "${@:3}" --metrics $2 --out-dir "$OLDPWD/outputs/omniact3d/$1"); }

tools/reproduce/render.sh streets
panoomni train "$configs/streets.py" --resume
for stage in detector erga varc aghe; do
  score streets.py "$staged/$stage" "$stage"
done
score streets.py "$staged/varc" varc_twice --cfg-options model.varc.repeats=2
for row in lift adapter_{mlp,adaptformer,circular,film,swin} varc_{fixed_evidence,unstructured,no_query} \
  low_rig_{moved,own}; do
  panoomni train "$configs/ablations/$row.py" --resume
  score "ablations/$row.py" "$rows/$row" "$row"
done

main="pano/mAP pano/NDS3 pano/mATE pano/mAOE"
table modules "$main" detector erga varc aghe lift
table adapters "$main" detector adapter_{mlp,adaptformer,circular,film,swin} erga
table varc "pano/mAP $(echo pano/hard/{mAP,Center@8,S@2m,S@4m,centre_gain,positive_change})" \
  erga varc_{fixed_evidence,unstructured,no_query} varc varc_twice
table groups "$(echo pano/{0-15m,15-30m,30-40m,{low,medium,high}_overlap}/mAP)" erga varc
table rigs "$main" low_rig_{own,moved}

if [ -f data/kitti/kitti_infos_train.pkl ]; then
  # Real objects get the built-in sizes, not those of the meshes.
  real=(--cfg-options from_labels=False test_dataloader.dataset.{data_root=data/kitti,ann_file=kitti_infos_train.pkl})
  score ablations/lift.py "$rows/lift" real_lift "${real[@]}"
  for stage in detector erga varc; do
    score streets.py "$staged/$stage" "real_$stage" "${real[@]}"
  done
  table real "pano/mAP pano/car_AP pano/car_scale_err pano/car_orient_err" real_{lift,detector,erga,varc}
fi
