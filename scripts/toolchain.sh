# shellcheck shell=bash
# Installs what building and testing need, unless it is already there. The other scripts source this file.

export PATH="$PATH:$HOME/.cargo/bin"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

# need CHECK PACKAGE...: installs the Debian packages if the shell command CHECK fails.
need() {
    local check=$1 as_root=
    shift
    if bash -c "$check" >/dev/null 2>&1; then return; fi
    if ! command -v apt-get >/dev/null; then
        echo "Please install $* (\`$check\` fails), then run this again." >&2
        exit 1
    fi
    [ "$(id -u)" = 0 ] || as_root=sudo
    $as_root apt-get update -qq >&2
    $as_root apt-get install -y -qq "$@" >&2
}

need_rust() {
    need 'cc --version' build-essential
    if ! command -v cargo >/dev/null; then
        need 'curl --version' curl ca-certificates
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path >&2
    fi
}

# need_python NAME REQUIREMENTS: puts a virtual environment with those packages first on the PATH.
need_python() {
    local environment=$target/python-$1
    if ! cmp -s "$2" "$environment/requirements.txt"; then
        need 'python3 -c "import ensurepip"' python3 python3-venv
        python3 -m venv "$environment"
        "$environment/bin/pip" install --quiet --requirement "$2" >&2
        cp "$2" "$environment/requirements.txt"
    fi
    PATH=$environment/bin:$PATH
}

# need_packages FOLDER: installs what its package-lock.json names, unless that is there already.
need_packages() {
    need 'npm --version' nodejs npm
    if [ ! "$1/node_modules/.package-lock.json" -nt "$1/package-lock.json" ]; then
        (cd "$1" && npm ci --ignore-scripts --no-audit --no-fund >&2)
    fi
}

# Names MinIO in $WEIR_MINIO. Debian has none, so without micromamba the work that needs it says so and is left out.
find_minio() {
    local prefix=$target/minio
    if [ -n "${WEIR_MINIO:-}" ] || command -v minio >/dev/null || ! command -v micromamba >/dev/null; then return; fi
    [ -x "$prefix/bin/minio" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge minio-server >&2
    export WEIR_MINIO=$prefix/bin/minio
}

# Builds the release binary as $target/release/weir, with its other name beside it.
build_release() {
    need_rust
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
    ln -sf weir "$target/release/ydb"
}
