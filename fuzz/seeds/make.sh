#!/usr/bin/env bash
# Fills FOLDER/TARGET with first inputs for each fuzzer: make.sh FOLDER
set -euo pipefail
mkdir -p "$1"/{bundle,gdb,kernel_image,linux,module,perf_data,stream,symbol_list,tasks,tracepoint,work}
out=$(realpath "$1")
seeds=$(dirname "$(realpath "$0")")
root=$seeds/../..
text=$seeds/text
kept=$root/crates/kernray/tests/cli/kept
stream=$root/crates/kernray-formats/src/stream/version-1.kray
cd "$out/work"

# Several files as one input.
join() {
    cat "$1"
    for file in "${@:2}"; do
        printf '\n--next file--\n'
        cat "$file"
    done
}

kernel_images() {
    local kernels=({x86_64,i386,arm64,arm,cortex_m,riscv64}-{cfi,fp}.elf {arm,cortex_m}-exidx.elf)
    make -s -C "$root/guests" OUT="$PWD" "${kernels[@]/#/$PWD/}"
    cp "${kernels[@]}" "$out/kernel_image"
    llvm-objcopy --compress-debug-sections=zlib arm64-cfi.elf "$out/kernel_image/compressed-dwarf"

    clang --target=x86_64-w64-windows-gnu -O2 -gdwarf -c -o uefi.obj "$seeds/module.c"
    lld-link /subsystem:efi_application /entry:heavy /alternatename:outside=heavy /debug:dwarf \
        /out:"$out/kernel_image/uefi" uefi.obj

    for kernel in {x86_64,aarch64_be}:0xffffffff81000000:{44,61,64,70} armv7:0xc0008000:{44,61,64}; do
        IFS=: read -r machine text_at linux <<<"$kernel"
        clang --target="$machine-linux-gnueabi" -DLINUX="$linux" -c -o linux.o "$seeds/kallsyms.S"
        ld.lld -n --build-id=sha1 -Ttext="$text_at" -s -o linux linux.o
        llvm-objcopy -O binary -j .text linux "$out/kernel_image/raw-$machine-$linux"
        printf 'MZ\0\0zimg' | cat - <(gzip <linux) >"$out/kernel_image/packed-$machine-$linux"
    done
    for packer in xz zstd 'lz4 -l' 'xz -Flzma' bzip2 lzop; do
        printf 'MZ\0\0zimg' | cat - <($packer -c <linux) >"$out/kernel_image/${packer// /}"
    done
}

running_kernels() {
    clang --target=bpf -O2 -g -c -o types.o "$seeds/running.c"
    llvm-objcopy --dump-section .BTF=btf types.o
    for linux in 61 64 70; do
        clang --target=x86_64-linux-gnu -DLINUX=$linux -DRUNNING -nostdlib -static -fuse-ld=lld -o running \
            -Wl,-n,-Ttext=0xffffffff81000000,--section-start=.loaded=0xffffffff81004000 \
            "$seeds"/{kallsyms.S,running.c}
        llvm-objcopy -O binary -j .text -j .data -j .loaded running memory
        for arch in 0 1 2; do
            # In the kernel, in the BPF program and twice in the module. Each changes only padding.
            printf %b "\\$arch" >stops
            printf %b11111111111111 '\20\0' '\1\100' '\101\100' '\102\100' >>stops
            join memory stops >"$out/linux/$linux-$arch"
        done
    done
}

modules() {
    for machine in x86_64 i386 aarch64 armv7 riscv64 s390x powerpc64; do
        clang --target="$machine-linux-gnueabi" -O2 -g -c -o m.ko "$seeds/module.c"
        cp m.ko "$out/module/$machine"
        join m.ko "$text/kallsyms" "$text/modules" >"$out/module/$machine-listed"
    done
    llvm-objcopy --compress-debug-sections=zlib m.ko "$out/module/compressed-dwarf"
    xz <m.ko >"$out/module/xz"
}

symbol_lists() {
    cp "$text"/{kallsyms,perf-map} .
    iconv -t UTF-16 kallsyms >utf-16
    llvm-nm -S arm-cfi.elf >sized
    for linker in bfd lld; do
        clang -fuse-ld=$linker -ffunction-sections -nostdlib -static -o /dev/null \
            -Wl,-Map=$linker.map,-e,heavy,--defsym=outside=heavy "$seeds/module.c"
    done
    for list in kallsyms perf-map utf-16 sized {bfd,lld}.map; do
        join "$text/oops" "$list" "$text/modules" >"$out/symbol_list/$list"
    done
}

streams() {
    for sent in "$stream" "$kept/guests.kray" "$text/log"; do
        cp "$sent" "$out/stream"
        join "$sent" "$text/kallsyms" x86_64-cfi.elf >"$out/stream/named-${sent##*/}"
    done
    printf '\2\0\0\0\1\0\0\0\20\1\0\201\377\377\377\377\20\2\0\201\377\377\377\377' >"$out/stream/managarm"
}

perf_recordings() {
    cp "$kept/version-1.data" "$out/perf_data"
    head -c 24000 "$root/examples/host-and-guests/perf.data" >"$out/perf_data/guests"
    clang -O1 -g -o workload "$root/crates/kernray/tests/cli/workload.c"
    local record=(perf record --quiet --no-buildid-cache --all-user -F 200)
    for options in '-e cpu-clock -g' '-e {cpu-clock,task-clock}:S' '-e cpu-clock -z --switch-events' \
        '-e cpu-clock --buildid-mmap --call-graph dwarf,256'; do
        read -ra words <<<"$options"
        "${record[@]}" "${words[@]}" -o - ./workload >"$out/perf_data/pipe${options// /}"
        "${record[@]}" "${words[@]}" -o perf.data ./workload
        join perf.data workload >"$out/perf_data/file${options// /}"
    done
}

tasks() {
    local riscv=(clang --target=riscv64-none-elf -march=rv64imac -mcmodel=medany -mno-relax -nostdlib -fuse-ld=lld)
    "${riscv[@]}" -O1 -fno-inline -fno-optimize-sibling-calls -funwind-tables -o program "$seeds/module.c" \
        -Wl,--image-base=0,--no-rosegment,--build-id,--eh-frame-hdr,-e,init_module,--defsym=outside=heavy
    address() { llvm-nm program | awk -v name="$1" '$3 == name { print "0x" $1 }'; }
    local places=(-DLEAF="$(address heavy)" -DRETURN="$(address init_module) + 14")
    "${riscv[@]}" "${places[@]}" -g -o process "$seeds/process.c" -Wl,-Tdata=0xffffffc000000000,-e,0
    llvm-objcopy -O binary -j .data process memory
    cat program >>memory
    truncate -s 24K memory
    clang --target=bpfel "${places[@]}" -g -c -o process.o "$seeds/process.c"
    llvm-objcopy --dump-section .BTF=btf process.o
    printf '%s' "((struct task_struct *)memory.special[\$cpu + 2])->comm" >expression
    join btf memory expression >"$out/tasks/btf"
    join process memory expression >"$out/tasks/dwarf"
}

tracepoints() {
    printf 'task\0\0\0\0\50\0\4\0\3\1\0\0\2\0\0\120\177\0\0\1\0\0\0\0\0\0\0\0\64\22\0\0\0\0\0\0abc\0' >payload
    join "$text/format" payload >"$out/tracepoint/format"
}

bundles() {
    cp "$kept/version-1.bundle" "$out/bundle"
    zstd -dc "$kept/version-1.bundle" >"$out/bundle/tar"
    tar -xf "$out/bundle/tar" kernray-bundle.json
    cp "$stream" stream
    tar -b 1 -cf "$out/bundle/stream" kernray-bundle.json stream kallsyms sized perf-map
    for packer in gzip xz; do
        $packer <"$out/bundle/stream" >"$out/bundle/$packer"
    done
}

cp "$seeds"/gdb/* "$out/gdb"
kernel_images
running_kernels
modules
symbol_lists
streams
perf_recordings
tracepoints
bundles
tasks
