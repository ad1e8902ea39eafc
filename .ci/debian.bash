# Sourced by the scripts that need Debian packages which must not be installed on this machine.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/netdoc-ci

# private_apt ARCHITECTURE apt-get|apt-cache ARGUMENT...: apt with lists of its own, and nothing installed.
private_apt() {
    local architecture=$1 program=$2 state=$cache/apt-$1
    shift 2
    local -a options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o APT::Sandbox::User="$(id -un)")
    if [ ! -e "$state/is-updated" ]; then
        mkdir -p "$state"/{lists,archives}/partial && touch "$state/status"
        apt-get "${options[@]}" update >&2 && touch "$state/is-updated"
    fi
    "$program" "${options[@]}" "$@"
}

# unpack ARCHITECTURE FOLDER PACKAGE...: only these packages, without what they depend on.
unpack() {
    local architecture=$1 folder=$2 downloads deb
    shift 2
    downloads=$(mktemp -d) && mkdir -p "$folder"
    (cd "$downloads" && private_apt "$architecture" apt-get download "$@")
    for deb in "$downloads"/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$folder"
    done
    rm -r "$downloads"
}

# with_dependencies ARCHITECTURE PACKAGE...: prints their names and those of all that they need.
with_dependencies() {
    local architecture=$1
    shift
    private_apt "$architecture" apt-get install --simulate --no-install-recommends "$@" | awk '/^Inst / {print $2}'
}

# unpack_kernel ARCHITECTURE FOLDER META_PACKAGE: prints the kernel's release.
unpack_kernel() {
    unpack "$1" "$2" "$(private_apt "$1" apt-cache depends "$3" | awk '/Depends: linux-image/ {print $2}')"
    local release
    release=$(basename "$2"/boot/vmlinuz-*) && release=${release#vmlinuz-}
    [ -e "$2/lib" ] || ln -s usr/lib "$2/lib"
    depmod -b "$2" "$release"
    echo "$release"
}

# copy_modules KERNEL_FOLDER RELEASE INITRD_FOLDER MODULE...: fills modules/, and lists them in `order`.
copy_modules() {
    local root=$1 release=$2 initrd=$3 module name
    shift 3
    mkdir -p "$initrd/modules"
    modprobe -d "$root" -S "$release" --show-depends -a "$@" | awk '/^insmod/ && !seen[$2]++ {print $2}' |
        while read -r module; do
            name=$(basename "$module" .xz)
            xz --decompress --force --stdout "$module" >"$initrd/modules/$name"
            echo "$name"
        done >"$initrd/order"
}
