# shellcheck shell=bash
# Sourced by the other scripts, to install the programs that they need.

export PATH="$PATH:/usr/sbin:$PWD/target/tools/bin"

# need PROGRAM DEBIAN_PACKAGE CONDA_PACKAGE
# Installs from Debian with root's rights, or else from conda-forge into target/tools.
need() {
    if command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null; then
        return
    fi
    echo "installing $1" >&2
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [[ $EUID == 0 ]] || as_root=(sudo -n "${as_root[@]}")
    if command -v apt-get >/dev/null && "${as_root[@]}" true 2>/dev/null; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -qq --no-install-recommends "$2"
    elif command -v micromamba >/dev/null; then
        local verb=create
        [[ -d target/tools/conda-meta ]] && verb=install
        micromamba "$verb" --yes --quiet --prefix "$PWD/target/tools" --channel conda-forge "$3"
    else
        echo "$1 is missing: install the package $2, or install micromamba and run this again" >&2
        return 1
    fi
}
