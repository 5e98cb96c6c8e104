#!/usr/bin/env bash
# Everything worth measuring on an accelerator, from a clone. Each step writes FOLDER/STEP.txt, and
# one that fails stops no other. Usage: bash benchmarks/accelerator.sh FOLDER [STEP ...]
set -uo pipefail
out=${1:?give a folder for the results}
shift
mkdir -p "$out"

attn() { python3 -m attn_research "$@"; }
doctor() { attn doctor; }
tests() { ATTN_TEST_PLATFORM=cuda python3 -m pytest -q -n 4 --dist worksteal -m gpu tests/{devices,layers,models,runs,inference}; }
base() { python3 -m benchmarks.speed --parts train-paper --rounds 3 --without stock_flax; }
repeatable() { ATTN_REPEATABLE=1 python3 -m benchmarks.speed --parts train-paper --rounds 3 --without stock_flax pytorch; }
lanes() { python3 -m benchmarks.lanes; }
prepare() { attn prepare --scale mini; }
compare() { attn compare muon --out "$(mktemp -d)"; }

steps=("$@")
((${#steps[@]})) || steps=(doctor tests base repeatable prepare lanes compare)
status=0
for step in "${steps[@]}"; do
    echo "== $step"
    { time "$step"; } 2>&1 | tee "$out/$step.txt" || status=1
done
exit $status
