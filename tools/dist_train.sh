#!/usr/bin/env bash
# One process for each GPU (NCCL) or, with no GPU, that many on the CPU (gloo).
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 CONFIG PROCESSES [train.py's flags]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$2" train.py "$1" "${@:3}"
