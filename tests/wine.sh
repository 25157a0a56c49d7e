#!/usr/bin/env bash
# Run the tests of the daemon, the commands and the store on Python for Windows, under Wine, from the base install.
# It needs Wine and micromamba. Arguments go to pytest, in place of the usual tests.
set -euo pipefail
cd "$(dirname "$0")/.."
here=$PWD/build/wine pip=("${PYTHON:-.venv/bin/python}" -m pip --quiet --disable-pip-version-check)

for tool in wine micromamba; do
    command -v $tool >/dev/null || { echo "$tool is not installed: see docs/service.md" >&2; exit 2; }
done
[ -e "$here/python/python.exe" ] ||
    micromamba create --yes --quiet --prefix "$here/python" --platform win-64 --channel conda-forge python=3.12

# No extras, since what they bring in can hide a fault. pip goes by this machine's markers, so colorama is named.
rm -rf "$here/run" build/lib
mkdir -p "$here/run"
"${pip[@]}" wheel --no-deps --wheel-dir "$here/run" .
install=("${pip[@]}" install --upgrade --no-compile --no-warn-conflicts --target "$here/python/Lib/site-packages"
    --platform win_amd64 --python-version 3.12 --only-binary :all:)
if ! cmp --silent pyproject.toml "$here/installed.toml"; then
    "${install[@]}" "$here"/run/*.whl colorama hypothesis ome-zarr-models psutil pytest
    cp pyproject.toml "$here/installed.toml"
fi
"${install[@]}" --no-deps "$here"/run/*.whl

cp -r pyproject.toml deploy docs tests "$here/run"
cd "$here/run"
export WINEPREFIX=$here/prefix WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,wbemprox,winedbg.exe="
export WINEPATH="Z:$here/python;Z:$here/python/Library/bin" NUMBA_CACHE_DIR=Z:$here/kernels
wine winecfg -v win10
(($#)) || set -- tests/store
wine "$here/python/python.exe" -m pytest "$@" </dev/null 2>&1 | cat
