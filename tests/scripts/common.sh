# shellcheck shell=bash disable=SC2034
# Shared by the test scripts, which source it.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$checkout/target}")

build_packages=(binutils busybox-static curl g++ gcc gdb git jq linux-perf make openssl pkg-config libarchive-dev libc6-dbg libclang-dev
    libgcrypt20 libgnutls30 libgoogle-glog-dev libhdf5-dev liblmdb0 libsodium23
    libjpeg-dev libleveldb-dev libmemcached-dev libnettle8 libpcre2-dev
    libpng-dev libsnappy-dev libsqlite3-dev libssl-dev libxml2-dev memcached sqlite3 valgrind wrk zip
    zlib1g-dev)
guest_packages=(busybox-static cpio qemu-system-x86 xz-utils zstd)
arm64_packages=(g++-aarch64-linux-gnu qemu-system-arm)

die() {
    echo "${0##*/}: $*" >&2
    exit 125
}

step() {
    printf '\n== [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"
}

has_protection_keys() {
    grep -qw ospke /proc/cpuinfo
}

# Applies the jq filter in the last argument to the workspace's own `cargo metadata`.
metadata() {
    cargo metadata --manifest-path "$checkout/Cargo.toml" --no-deps --format-version 1 | jq -r "$@"
}

# Prints the tags that [workspace.metadata.suites] gives to the test executable $2 of
# the package in folder $1, with a space on either side of each.
tags_of() {
    local name=${2##*/}
    # shellcheck disable=SC2016
    metadata --arg package "${1#"$checkout"/}" --arg name "${name%-*}" '.metadata.suites |
        " \(.["\($package)/tests/\($name)"] // .[$package] // [] | join(" ")) "'
}

# Prints an option of Cargo's for each package that has one of these tags, itself or in a suite.
packages_tagged() {
    # shellcheck disable=SC2016
    metadata '.workspace_root as $root | .metadata.suites as $suites | .packages[] |
        (.manifest_path | ltrimstr($root + "/") | rtrimstr("/Cargo.toml")) as $folder |
        select($suites | to_entries | any((.key | split("/tests/")[0]) == $folder and
            any(.value[]; IN($ARGS.positional[])))) | "--package=\(.name)"' --args "$@"
}

# Turns Cargo's JSON into a line for each test executable: its package's folder, a tab, and its path.
executables() {
    jq -r 'select(.executable and .profile.test) |
        [(.manifest_path | rtrimstr("/Cargo.toml")), .executable] | @tsv' | sort
}

# Passes on those lines of `executables` whose suite has the tag $1.
tagged() {
    local folder executable tags
    while IFS=$'\t' read -r folder executable; do
        tags=$(tags_of "$folder" "$executable")
        [[ $tags != *" $1 "* ]] || printf '%s\t%s\n' "$folder" "$executable"
    done
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This system has no dpkg. The tests need its equivalents of: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    step "Installing ${missing[*]}"
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qy --no-install-recommends "${missing[@]}"
}

# Unpacks Debian's source package $1 as the folder $2. The system's apt lists stay as they are.
fetch_debian_source() {
    local release mirror apt=$2.apt
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $release" 'Component: main' | sed -n 1p)
    [[ -n $mirror ]] || die "apt has no source for Debian $release, from which to get $1"
    rm -rf "$apt"
    mkdir -p "$apt"/{cache,lists/partial,parts}
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" \
        >"$apt/sources.list"
    local options=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/parts"
        -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update
    (cd "$apt" && apt-get "${options[@]}" source "$1" >/dev/null)
    mv "$apt/$1"-*/ "$2"
    rm -rf "$apt"
}

# Runs the apt command in $4 and on for the Debian architecture $2 and suite $3, with its state in
# the folder $1. The system's apt lists stay as they are.
private_apt() {
    local state=$1 mirror
    local options=(-qq -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status"
        -o "Dir::State::Extended_States=$state/states" -o "Dir::Cache=$state"
        -o "APT::Architecture=$2" -o "APT::Architectures=$2"
        -o Acquire::Languages=none -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
    if [[ ! -f $state/sources.list ]]; then
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        [[ -n $mirror ]] || die "apt knows no Debian mirror: run \`apt-get update\` on Debian"
        mkdir -p "$state"/{lists,archives}/partial
        touch "$state/status"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $3 main" \
            >"$state/sources.list"
        apt-get "${options[@]}" update >&2
    fi
    "$4" "${options[@]}" "${@:5}"
}

# Makes a small system in $1/root, of the packages in $4 and on and all that they need. They are
# those of the Debian architecture $2 and suite $3.
unpack_debian() {
    local root=$1/root package link
    mkdir -p "$root"/{dev,etc,proc,sys,tmp,usr/{bin,lib,lib64,sbin}}
    ln -s usr/{bin,lib,lib64,sbin} "$root"
    private_apt "${@:1:3}" apt-get install --yes --download-only --no-install-recommends "${@:4}"
    for package in "$1"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
    # A link to an absolute path would lead the linker, and `cp`, to this machine's files.
    find "$root" -type l -lname '/*' -print0 | while read -r -d '' link; do
        ln -sfnr "$root$(readlink "$link")" "$link"
    done
    ln -sf dash "$root/usr/bin/sh"
    ln -sf gcc "$root/usr/bin/cc"
    echo '127.0.0.1 localhost' >"$root/etc/hosts"
    echo 'hosts: files' >"$root/etc/nsswitch.conf"
}

# Lets this shell's Cargo build for the target $1. Where rustup cannot get that target's standard
# library, Cargo builds it from conda-forge's copy of the source.
use_target() {
    [[ ! -d $(rustc --print target-libdir --target "$1") ]] || return 0
    if timeout 120 rustup target add "$1"; then return; fi
    local version source
    version=$(rustc --version | cut -d' ' -f2)
    source=$target/rust-src-$version
    [[ -d $source/lib/rustlib/src ]] ||
        micromamba create --quiet --yes --no-deps --prefix "$source" --channel conda-forge "rust-src=$version"
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
    export __CARGO_TESTS_ONLY_SRC_ROOT=$source/lib/rustlib/src/rust/library
}
