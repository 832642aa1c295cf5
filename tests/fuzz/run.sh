#!/usr/bin/env bash
# run.sh BUILD PYTHON SECONDS TARGET...: builds the fuzz targets in BUILD, and runs each for that long. It stops at
# the first fault. `make fuzz` calls this.
set -euo pipefail
build=$1 python=$2 seconds=$3
shift 3
here=$(dirname "$0")

if ! clang -fsanitize=fuzzer,address -fopenmp -x c - -o /dev/null <<<'int LLVMFuzzerTestOneInput(void) { return 0; }'; then
  echo "fuzzing needs clang and its runtimes: apt install clang libclang-rt-dev libomp-dev llvm" >&2
  exit 1
fi
cmake -S "$here/../.." -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_C_COMPILER_LAUNCHER="$(command -v ccache)" \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=fuzzer-no-link" \
  -DOTC_SANITIZE=ON -DOTC_FUZZ=ON -DOTC_CUDA=OFF -DOTC_ONEDNN=OFF -DOTC_INSTALL=OFF
cmake --build "$build" -j "$(nproc)" --target "${@/#/fuzz_}"

declare -A max_bytes=([model]=32768 [npy]=2048 [tc]=2048 [bundle]=524288 [tuning]=2048)
export OMP_NUM_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1
for target; do
  corpus=$build/corpus/$target
  [[ -d $corpus ]] || "$python" -B "$here/seeds.py" "$target" "$corpus"
  mkdir -p "$build/found/$target"
  "$build/tests/bin/fuzz_$target" -max_total_time="$seconds" -max_len="${max_bytes[$target]}" -timeout=20 \
    -malloc_limit_mb=256 -print_final_stats=1 -artifact_prefix="$build/found/$target/" "$corpus"
done
