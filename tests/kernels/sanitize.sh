#!/bin/sh
# Runs the kernel tests on a separate build under AddressSanitizer and UBSan (Linux, GCC).
# Arguments go to pytest.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv/bin/python}
folder=build/sanitize

CMAKE_ARGS="-DSEQREC_SANITIZE=ON -DSEQREC_CUDA=OFF -DCMAKE_STRIP=true" \
    "$python" setup.py --quiet build --build-base "$folder" --build-lib "$folder/lib"

# Python itself is not instrumented, and keeps memory until it exits.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 \
    HOST_CUDA_FLAGS="-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all" \
    "$python" -P -m pytest tests/kernels tests/gpu/test_launches.py \
    tests/scoring \
    -o "pythonpath=$folder/lib ." --capture=sys "$@"
