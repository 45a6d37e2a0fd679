# shellcheck shell=bash
# Sourced by the other scripts, to install the programs that they need.

tools=$PWD/target/tools

find_tools() {
    local folder
    for folder in /usr/sbin /usr/lib/postgresql/*/bin "$tools"/{conda/bin,python/bin,usr/bin,usr/sbin,usr/lib/{postgresql,jvm}/*/bin}; do
        if [[ -d $folder && :$PATH: != *:$folder:* ]]; then PATH=$PATH:$folder; fi
    done
    for folder in "$tools"/usr/lib/*-linux-gnu; do
        if [[ -d $folder ]]; then export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; fi
    done
}

# Unpacks a Debian package, and what it needs that the machine lacks, under $tools. This takes no special rights.
unpack() {
    local apt=(apt-get -qq -o Dir::State::Lists="$tools/apt/lists" -o Dir::Cache="$tools/apt" -o Debug::NoLocking=1)
    mkdir -p "$tools"/apt/{lists,archives}/partial
    "${apt[@]}" update 2>/dev/null
    "${apt[@]}" install --download-only --reinstall --no-install-recommends "$1"
    find "$tools/apt/archives" -name '*.deb' -exec dpkg --extract {} "$tools" \; -delete
}

# need PROGRAM DEBIAN_PACKAGE [CONDA_FORGE_PACKAGE]
need() {
    find_tools
    if command -v "$1" >/dev/null; then return; fi
    echo "installing $1" >&2
    if command -v apt-get >/dev/null && ((EUID == 0)); then
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$2"
    elif command -v apt-get >/dev/null; then
        unpack "$2"
    elif command -v micromamba >/dev/null && (($# > 2)); then
        local verb=create
        if [[ -d $tools/conda ]]; then verb=install; fi
        micromamba "$verb" --yes --quiet --prefix "$tools/conda" --channel conda-forge "$3"
    else
        echo "$1 is missing: install it (Debian's package is $2) and run this again" >&2
        return 1
    fi
    find_tools
}

# need_jar NAME DEBIAN_PACKAGE
# Puts a Java library on CLASSPATH.
need_jar() {
    local jar=/usr/share/java/$1
    if [[ ! -e $jar && ! -e $tools$jar ]]; then need "$1" "$2"; fi
    if [[ ! -e $jar ]]; then jar=$tools$jar; fi
    export CLASSPATH=$jar${CLASSPATH:+:$CLASSPATH}
}

# need_python PROGRAM_OR_MODULE REQUIREMENT...
# Installs from PyPI into an environment of its own under $tools.
need_python() {
    find_tools
    if command -v "$1" >/dev/null || "$tools/python/bin/python" -c "import $1" 2>/dev/null; then
        return
    fi
    need pip3 python3-pip pip
    echo "installing $1" >&2
    python3 -m venv --without-pip "$tools/python"
    pip3 --python "$tools/python/bin/python" install --quiet "${@:2}"
    find_tools
}
