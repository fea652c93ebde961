#!/usr/bin/env bash
# All that needs a GPU. DATA holds the sets of the model cards, as NAME-train and NAME-dev.
#   recipes/gpu.sh train DATA SYNTHETIC OUT MINUTES    trains on from the shipped weights; run it again to resume
#   recipes/gpu.sh check DATA                          CUDA against the CPU, then its speed beside transformers
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH=$root

train() { # $1: the checkpoint's name
    local file=$out/$1.safetensors
    if [ ! -e "$file" ] || [ -e "$file.resume" ]; then
        python -m tfkit train "${@:2}" --minutes "$minutes" --resume --out "$file" 2>>"$out/$1.log"
    fi
}

case ${1:-}/$# in
train/5)
    data=$2 synthetic=$3 out=$4 minutes=$5
    cores=$(getconf _NPROCESSORS_ONLN)
    mkdir -p "$out"
    [ -d "$out/scene/nyu" ] || python "$root/recipes/scene_data.py" "$data" "$out/scene"
    # Making batches is what limits the text models, so the three share the GPU and split the cores.
    train ptie-latin read-text "$data"/{words,pages}-*-train --synthetic "$synthetic" --workers $((cores / 2)) &
    reader=$!
    train word-finder find-text "$data"/pages-*-train --synthetic "$synthetic" --workers $((cores / 4)) &
    finder=$!
    train setr-scene segment "$out"/scene/{coco,voc,stanford,nyu,ecssd} --from setr-scene --decoder pup+linear \
        --size 336 --tune 12 --learning-rate 0.0003 --workers $((cores / 8))
    wait $reader
    wait $finder
    ;;
check/2)
    python -m pytest "$root/tests/test_cuda.py"
    python "$root/benchmarks/gpu.py" "$2"/{coco,words-iiit5k,speech-librispeech}-dev
    ;;
*)
    sed -n '3,4s/^# */usage: /p' "$0" >&2
    exit 2
    ;;
esac
