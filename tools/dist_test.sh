#!/usr/bin/env bash
# One process for each GPU (NCCL) or, with no GPU, that many on the CPU (gloo).
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT PROCESSES [test.py's flags]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$3" test.py "$1" "$2" "${@:4}"
