#!/bin/bash
# make.sh KERNEL COMPILER: from an unpacked Debian kernel, makes the guest of init.c in the current
# folder. That is `vmlinuz`, `initrd`, and the initrd's files in `root`.
set -euo pipefail
kernel=$1 compiler=$2 sources=$(dirname "$0")

# Copies a module, uncompressed. Fails if the kernel has it built in.
copy_module() {
    local file
    file=$(find "$kernel" -name "$1.ko" -o -name "$1.ko.xz")
    [[ -n $file ]] && xz --decompress --stdout --force "$file" >"$2"
}

mkdir -p root/{bin,dev,drivers,fillers,hashes,lib,proc}
count=10
for module in af_alg algif_hash virtio virtio_ring virtio_pci_{modern,legacy}_dev virtio_{pci,blk}; do
    copy_module "$module" "root/drivers/$((count++))-$module.ko" || true
done
# Which of these two needs the other has changed.
if grep -qsa 'depends=virtio_ring' root/drivers/*-virtio.ko; then
    mv root/drivers/*-virtio_ring.ko root/drivers/0-virtio_ring.ko
fi
for module in xcbc cmac pcrypt echainiv algif_rng; do
    copy_module "$module" "root/fillers/$module.ko" || true
done
copy_module md4 root/hashes/md4.ko
copy_module rmd160 root/hashes/rmd160.ko

flags=(-g -fomit-frame-pointer -fasynchronous-unwind-tables -Xlinker --build-id)
"$compiler" -O2 -static -o root/init "$sources/init.c"
"$compiler" -O2 "${flags[@]}" -o root/bin/alpha "$sources/hash.c"
"$compiler" -O1 "${flags[@]}" -o root/bin/beta "$sources/hash.c"
loader=$(readelf --program-headers root/bin/alpha | sed -n 's/.*interpreter: \(.*\)]/\1/p')
install -D "$("$compiler" -print-file-name="${loader##*/}")" "root$loader"
install "$("$compiler" -print-file-name=libc.so.6)" root/lib

(cd root && find . | cpio --quiet --create --format newc) >initrd
ln -sf "$(find "$kernel" -type f -name 'vmlinu[xz]*')" vmlinuz
