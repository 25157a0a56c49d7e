#!/usr/bin/env bash
# Run the tests of the daemon, the commands and the store on Python for Windows, under Wine, from the base install.
# It needs Wine, micromamba and binutils. Arguments go to pytest, in place of the usual tests.
set -euo pipefail
cd "$(dirname "$0")/.."
here=$PWD/build/wine pip=("${PYTHON:-.venv/bin/python}" -m pip --quiet --disable-pip-version-check)

for tool in wine micromamba ld; do
    command -v $tool >/dev/null || { echo "$tool is not installed: see docs/service.md" >&2; exit 2; }
done
[ -e "$here/python/python.exe" ] ||
    micromamba create --yes --quiet --prefix "$here/python" --platform win-64 --channel conda-forge python=3.14

# No extras, since what they bring in can hide a fault. pip goes by this machine's markers, so colorama is named.
rm -rf "$here/run" build/lib  # setuptools would pack what an earlier build left
mkdir -p "$here/run"
"${pip[@]}" wheel --no-deps --wheel-dir "$here/run" .
install=("${pip[@]}" install --upgrade --no-compile --no-warn-conflicts --target "$here/python/Lib/site-packages"
    --platform win_amd64 --python-version 3.14 --only-binary :all:)
if ! cmp --silent pyproject.toml "$here/installed.toml"; then
    "${install[@]}" "$here"/run/*.whl colorama dask hypothesis nibabel ome-zarr-models onnx psutil pytest
    cp pyproject.toml "$here/installed.toml"
fi
"${install[@]}" --no-deps "$here"/run/*.whl

cp -r pyproject.toml deploy docs tests "$here/run"
cd "$here/run"
# Microsoft's own C runtime; no .NET, browser or debugger; and no WMI, whose use by Python crashes Wine 8.
export WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe,wbemprox="
export WINEPREFIX=$here/prefix WINEDEBUG=-all PATIENCE_S=${PATIENCE_S:-300}
unset PYTHONDONTWRITEBYTECODE
export WINEPATH="Z:$here/python;Z:$here/python/Library/bin" NUMBA_CACHE_DIR=Z:$here/kernels
wine winecfg -v win10
random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -e "$random" ]; then
    # Code in Rust, such as pydantic's, needs this DLL. Wine 8 lacks it, but has its one function under an older name.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >random.def
    ld -m i386pep --shared --entry 0 random.def -o "$random"
fi
# Wine 8 also lacks CopyFile2, which shutil can do without.
echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$here/python/Lib/site-packages/wine.pth"

python() {  # Wine's server is ended too, or what a killed test left in it would hold the pipe open
    (trap 'wineserver --kill || true' EXIT; timeout 1h wine "$here/python/python.exe" -u "$@") </dev/null 2>&1 | cat
}
if (($# == 0)); then
    rm -rf "$here/kernels"  # a first start, which compiles them
    python -m octstream demo --once --slices 4
    set -- tests/wire/test_keys.py tests/daemon/test_{service,crashes,aiming,threads}.py tests/store tests/formats \
        tests/cli/test_{serve,enhance,batch,replay,measure}.py tests/files/test_outputs.py tests/segment/custom
fi
python -m pytest -v --tb=short --durations=5 "$@"
