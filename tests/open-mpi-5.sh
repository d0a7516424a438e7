#!/usr/bin/env bash
# Builds the programs in build-open-mpi-5/, against conda-forge's Open MPI 5, and has two hosts serve and fail over.
set -euo pipefail

cd "$(dirname "$0")/.."
folder=$PWD/build-open-mpi-5
deploy/packages.sh build test
[[ -x $folder/mpi/bin/mpirun ]] ||
    micromamba create --yes --quiet --prefix "$folder/mpi" --channel conda-forge openmpi=5.0
cmake -S . -B "$folder" -G Ninja --log-level=ERROR -DBUILD_TESTING=OFF -DLLM_WERROR=ON -DMPI_HOME="$folder/mpi"
cmake --build "$folder" --target llm-cluster llm-coordinator llm-worker
TEST_BUILD_DIR=$folder PYTHONDONTWRITEBYTECODE=1 exec pytest-3 -q tests/system/test_hosts.py \
    -k 'same_bits or plain_mpirun or second_host or cut_link_ends or cannot_be_entered' "$@"
