#!/usr/bin/env bash
# torchrun for dist_train.sh and dist_test.sh: launch.sh PROCESSES SCRIPT [ARGS...]
# Reads mmdet3d's NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
tools=$(dirname "$0")
if [ -z "${PYTHON:-}" ]; then
  PYTHON=python3
  # With no environment active that has panoomni, use the one that make built.
  if ! command -v panoomni > /dev/null && [ -x "$tools/../.venv/bin/python" ]; then
    PYTHON=$tools/../.venv/bin/python
  fi
fi
exec "$PYTHON" -m torch.distributed.run \
  --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
  --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
  --nproc_per_node="$1" "$tools/$2" "${@:3}" --launcher pytorch
