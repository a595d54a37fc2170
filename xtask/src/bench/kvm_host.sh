#!/bin/bash
# kvm_host.sh FOLDER KERNRAY KERNEL BUSYBOX VCPUS...: boots Debian's kernel with kvm_amd under QEMU's
# emulator. In there, QEMU runs one guest with each number of vCPUs, and kernray samples it by both
# methods. Their recordings and messages end up in FOLDER/out. One vCPU works, and the others wait.
set -euo pipefail
folder=$1 kernray=$2 kernel=$3 busybox=$4/bin/busybox
guests=$(realpath "$(dirname "$0")/../../../guests")
shift 4

rm -rf "$folder"
mkdir -p "$folder"/{out,root/{bin,dev,firmware,modules,out,proc,sys,tmp}}
cd "$folder"
make --silent -C "$guests" OUT="$PWD" "$PWD/x86_64-untimed.elf"
cp x86_64-untimed.elf kernel.elf

qemu=$(command -v qemu-system-x86_64)
modules="virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk irqbypass kvm kvm-amd"
cp "$kernray" "$busybox" "$qemu" root/bin
cp kernel.elf root
ldd "$kernray" "$qemu" | grep -o '/[^ ]* (' | tr -d ' (' | sort -u | xargs cp --parents -t root
cp /usr/share/seabios/bios-256k.bin /usr/share/qemu/{pvh,kvmvapic}.bin root/firmware
for module in $modules; do
    cp "$(find "$kernel" -name "$module.ko")" root/modules
done

cat >root/init <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in $modules; do insmod /modules/\$module.ko; done
cd /out
for vcpus in $*; do
    qemu-system-x86_64 -enable-kvm -L /firmware -nodefaults -nic none -display none -smp \$vcpus \\
        -gdb unix:/tmp/stub,server=on,wait=off -kernel /kernel.elf &
    sleep 15
    sample="kernray vm -F 20 --duration 10 --symbols-from /kernel.elf"
    \$sample --pid \$! -o kvm-\$vcpus.kray 2> kvm-\$vcpus.log
    \$sample --gdb /tmp/stub -o gdb-\$vcpus.kray 2> gdb-\$vcpus.log
    kill \$!
    wait
done
tar -cf /dev/vda .
sync
poweroff -f
END
chmod +x root/init
(cd root && find . | "$busybox" cpio -o -H newc) >initrd
truncate -s 64M disk

timeout 1800 "$qemu" -accel tcg -cpu max -m 1536 -nic none -display none -no-reboot -serial file:console \
    -drive file=disk,format=raw,if=virtio -kernel "$kernel"/boot/vmlinuz-* -initrd initrd \
    -append 'console=ttyS0 quiet panic=-1 tsc=reliable no_timer_check cryptomgr.notests'
tar -xf disk -C out
rm -r root initrd disk
