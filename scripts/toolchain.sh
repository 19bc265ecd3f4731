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

# Builds the release binary as $target/release/weir, with its other name beside it.
build_release() {
    need_rust
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
    ln -sf weir "$target/release/ydb"
}
