# shellcheck shell=bash
# Functions that install what is missing. Source this from the repository's root.

export PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"

apt_install() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "$@"
}

# need COMMAND PACKAGE...
need() {
    command -v "$1" >/dev/null || apt_install "${@:2}"
}

rust_is_recent() {
    local wanted have
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    have=$(cargo --version 2>/dev/null | cut -d' ' -f2) || return 1
    printf '%s\n' "$wanted" "$have" | sort --check=quiet --version-sort
}

# Debian's own compiler is too old, so Rust comes from rustup.
need_rust() {
    need cc build-essential
    rust_is_recent && return
    if ! command -v rustup >/dev/null; then
        need curl curl ca-certificates
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain none
    fi
    rustup toolchain install stable --profile minimal --component clippy,rustfmt
    export RUSTUP_TOOLCHAIN=stable
    PATH="$(dirname "$(rustup which cargo)"):$PATH"
}

# Makes target/aioquic/bin/python, which has clients for HTTP/2 and HTTP/3.
need_aioquic() {
    ! target/aioquic/bin/python -c 'import aioquic, h2' 2>/dev/null || return 0
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv target/aioquic
    target/aioquic/bin/pip install --quiet --disable-pip-version-check aioquic==1.11.0 h2==4.4.1
}
