#!/usr/bin/env bash
# Installs the Python clients that the system tests drive, into build/http-clients/.
set -euo pipefail

cd "$(dirname "$0")/.."
folder=build/http-clients
cmp -s tests/requirements.txt "$folder/requirements.txt" && exit
/usr/bin/python3 -m venv --clear "$folder"
"$folder/bin/pip" install --quiet --requirement tests/requirements.txt
cp tests/requirements.txt "$folder/"
