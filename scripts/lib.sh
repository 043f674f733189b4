# Sourced by the other scripts. Moves to the top of the checkout, and installs what is missing.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
target="${CARGO_TARGET_DIR:-$PWD/target}"
PATH="$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin:$target/tools"

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }

# need PACKAGE...: installs the packages that are missing, on Debian and Ubuntu.
need() {
    if ! command -v dpkg-query >/dev/null; then
        say "this is not Debian or Ubuntu: make sure that you have the like of $*"
        return
    fi
    local package missing=() root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        root=(sudo)
    fi
    say "installing system packages: ${missing[*]}"
    "${root[@]}" apt-get update -qq >&2
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Checks for Rust, and installs what every build needs. clang, libelf and m4 are for libxdp, and libssl
# for librdkafka.
need_toolchain() {
    local wanted have
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    command -v cargo >/dev/null || die "Rust $wanted or later is needed; get it from https://rustup.rs, then run this again"
    have=$(cargo --version | cut -d' ' -f2)
    printf '%s\n' "$wanted" "$have" | sort -C -V ||
        die "Rust $wanted or later is needed, and this is $have; run 'rustup update', or see https://rustup.rs"
    need build-essential clang iproute2 libelf-dev libssl-dev m4 pkg-config zlib1g-dev
}

# need_python PACKAGE...: installs them in a virtual environment under target/, and puts that first on the PATH.
need_python() {
    need python3-venv
    [[ -x $target/python/bin/pip ]] || python3 -m venv "$target/python"
    PATH="$target/python/bin:$PATH"
    if ! grep -sqxF "$*" "$target/python/installed"; then
        say "installing Python packages under $target/python: $*"
        pip install -q --disable-pip-version-check "$@" >&2
        echo "$*" >>"$target/python/installed"
    fi
}

# Installs the Python module afresh from this checkout, as a user would.
need_sdk() {
    need_python numpy
    pip install -q --disable-pip-version-check ./readout/sdk >&2
}

# unpack PROGRAM PACKAGE...: unless it is on the PATH, takes a program from the first of these packages that there is.
# Installing them would start a service. It fails where the system has no such package.
unpack() (
    ! command -v "$1" >/dev/null || exit 0
    say "unpacking $1 under $target/tools"
    mkdir -p "$target/tools/work/lists/partial" && cd "$target/tools/work" || exit
    # Private package lists can be updated without root, so they are never stale.
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/lists" -o APT::Sandbox::User=root)
    "${apt[@]}" update >&2 || exit
    for package in "${@:2}"; do
        ! "${apt[@]}" download "$package" 2>/dev/null || break
    done
    dpkg-deb --extract ./*.deb root && mv root/usr/*bin/"$1" .. && rm -rf "$PWD"
)

# Installs Chromium, Playwright and the page's linters. The page itself needs none of them. This fails where the
# system has no such packages.
need_browser() {
    command -v npm >/dev/null || need nodejs npm || return
    command -v chromium >/dev/null || need chromium fonts-dejavu-core || return
    if [[ ! tests/browser/node_modules/.package-lock.json -nt tests/browser/package-lock.json ]]; then
        say "installing Node packages under tests/browser"
        npm ci --prefix tests/browser --no-audit --no-fund --loglevel error >&2 || return
    fi
    chromium --version >/dev/null && tests/browser/node_modules/.bin/playwright-core --version >/dev/null
}
