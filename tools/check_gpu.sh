#!/usr/bin/env bash
# Every check that needs a GPU, in an active environment: check_gpu.sh [OUT_DIR]
# A step that fails is reported, and the others go on. The script has not been run as a whole on a GPU.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-work_dirs/check_gpu}
mkdir -p "$out"
python -c "import torch, sys; sys.exit(not torch.cuda.is_available())" || { echo "torch finds no GPU." >&2; exit 2; }
failed=0

step() {
  local name=$1
  shift
  if "$@" > "$out/$name.log" 2>&1; then echo "ok    $name"; else echo "FAIL  $name: see $out/$name.log"; failed=1; fi
  grep -hE "^(Overall fps|Peak memory|Back end|SKIPPED|  [a-z].*ms$)|Back end for" "$out/$name.log" | sort -u | sed 's/^/      /'
}
data() { # the options that point a config at the rendered scenes
  for loader in train val test; do echo "${loader}_dataloader.dataset.data_root=$1"; done
}

step doctor panoomni doctor
# The CUDA tests. They hold spconv, spconv-triton and gsplat to the torch path, in values and gradients.
step tests python -m pytest tests/ops tests/models/test_panogsdet.py tests/plugin/test_panogsdet_training.py
step operators tools/analysis_tools/benchmark_gaussians.py --device cuda:0
step amp-omniact3d tools/train.py configs/omniact3d/quick.py --amp --work-dir "$out/omniact3d"
step amp-panogsdet tools/dist_train.sh configs/panogsdet/quick.py "$(python -c 'import torch; print(torch.cuda.device_count())')" \
  --amp --work-dir "$out/panogsdet"

for run in a b; do
  step "deterministic-$run" tools/train.py configs/panogsdet/quick.py --work-dir "$out/deterministic-$run" \
    --cfg-options randomness.deterministic=True train_cfg.max_epochs=1 model.cache=None
done
step deterministic python -c 'import sys; from safetensors.numpy import load_file
a, b = map(load_file, sys.argv[1:]); sys.exit(any((a[k] != b[k]).any() for k in a))' "$out"/deterministic-{a,b}/best.safetensors

step rooms panoomni convert rendered-rooms --layout structured3d --frames 16 8 8 --meshes built-in --out-dir "$out/rooms"
step streets panoomni convert rendered-streets --layout spheriverse --frames 16 8 --meshes built-in --out-dir "$out/streets"
for run in panogsdet/structured3d:rooms:"depth detector" omniact3d/spheriverse:streets:"detector erga varc aghe"; do
  IFS=: read -r config scenes stages <<< "$run"
  name=${config#*/}
  mapfile -t options < <(data "$out/$scenes")
  step "train-$name" tools/train.py "configs/$config.py" --amp --work-dir "$out/$name" \
    --cfg-options "${options[@]}" train_cfg.max_epochs=1
  benchmark=(tools/analysis_tools/benchmark.py "configs/$config.py" "$out/$name/best.pth" --amp)
  step "fps-$name" "${benchmark[@]}" --cfg-options "${options[@]}"
  # Give each config the largest batch whose peak stays under 22,000 MB, and train with --auto-scale-lr.
  for stage in $stages; do
    for batch in 1 2 4 8; do
      step "memory-$name-$stage-$batch" "${benchmark[@]}" --train "$stage" --samples 16 \
        --cfg-options "${options[@]}" "train_dataloader.batch_size=$batch"
    done
  done
done
step depth-alone tools/analysis_tools/benchmark.py configs/panogsdet/structured3d.py "$out/structured3d/best.pth" --amp \
  --cfg-options $(data "$out/rooms") model.train_cfg.stage=depth
echo "Aims on an H100: structured3d at 60 fps, and under 321 MB above depth-alone; spheriverse at 30 fps."
exit $failed
