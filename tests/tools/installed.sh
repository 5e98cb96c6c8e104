#!/usr/bin/env bash
# Installs the built wheel as a user gets it, with every CPU extra and no lock, and runs each
# command once outside the checkout.
#
#   bash tests/tools/installed.sh highest|lowest-direct PYTHON
set -euo pipefail
resolution=$1 python=$2
root=$(cd "$(dirname "$0")/../.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$uv" venv --quiet --python "$python" env
extras=$(env/bin/python -c '
import sys, tomllib
extras = tomllib.load(sys.stdin.buffer)["project"]["optional-dependencies"]
print(*(f"--extra={name}" for name in extras if not name.startswith(("cuda", "tpu"))))
' <"$root/pyproject.toml")
"$uv" build --quiet --wheel --python env --out-dir dist "$root"
# shellcheck disable=SC2086
"$uv" pip install --quiet --python env --resolution "$resolution" -r "$root/pyproject.toml" $extras
"$uv" pip install --quiet --python env dist/*.whl
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PATH=$scratch/env/bin:$PATH ATTN_CACHE=$scratch/cache
export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0  # so the commands share small programs too
# The docs' examples test optimised code, which takes twice as long to compile.
export XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"

echo "The dog calls a small cat." >text.en
echo "猫が庭で寝ている。" >text.ja
echo "고양이가 마당에서 자고 있다." >text.ko
printf 'from attn_research.layers import Rotary\n' >variant.py
tiny="--set model.layers=1 train.steps=4 decode.extra_length=2"
trial="--set model.layers=1 train.steps=8 optimizer.warmup_steps=2 optimizer.peak_rate=0.02"
run=sweep/runs/base/seed-0

commands=(
    "attn doctor"
    "attn prepare"
    "attn plan table3 --rows base"
    "attn sweep table3 --rows base --seeds 1 --workers 0 --out sweep $tiny"
    "attn report sweep"
    "attn prepare --sweep published"
    "attn compare muon --data synthetic --max-seeds 2 --workers 0 $trial"
    "attn screen muon --data synthetic --max-seeds 2 --workers 0 $trial"
    "attn trial --base 'echo 3.{seed}' --change less='echo 2.{seed}' --max-seeds 2 --out echoes"
    "attn train --out $run $tiny"
    "attn evaluate $run"
    "attn translate $run text.en"
    "attn inspect $run --text Hello --out attention.png"
    "attn export $run --format safetensors --out safetensors"
    "attn export $run --format transformers --out transformers"
    "attn export $run --format ctranslate2 --out ctranslate2"
    "attn check variant.py:Rotary --set model.layers=2"
    "attn score text.ja text.ja --language ja | grep tok:ja-mecab"
    "attn score text.ko text.ko --language ko | grep tok:ko-mecab"
    "attn generate distilbert/distilgpt2 --prompt 'The United States of' --max-tokens 1 | grep America"
    "attn generate google-t5/t5-small --prompt 'translate English to German: The house.' | grep Haus"
)
for command in "${commands[@]}"; do
    echo "${SECONDS}s: $command"
    bash -o pipefail -c "$command" >output 2>&1 || { cat output >&2; exit 1; }
done
for name in $(attn --help | sed -n 's/^    \([a-z]\+\) .*/\1/p'); do
    [[ ${commands[*]} == *"attn $name"* ]] || { echo "attn $name was not run" >&2; exit 1; }
done
echo "${SECONDS}s: the wheel works at the $resolution versions"
