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
    clang --target=x86_64-unknown-windows -O2 -g -gcodeview -c -o uefi.obj "$seeds/module.c"
    lld-link /subsystem:efi_application /entry:heavy /alternatename:outside=heavy /debug /map /out:first.efi uefi.obj
    for beside in pdb map; do
        join first.efi first.$beside >"$out/kernel_image/uefi-$beside"
    done

    for rules in CFI ORC; do
        clang --target=x86_64-none-elf -D$rules -nostdlib -static -fuse-ld=lld -Wl,-n \
            -o "$out/kernel_image/rules-$rules" "$seeds/rules.S"
    done
    c++ -O2 -g -nostdlib -static -Wl,-e,heavy -o "$out/kernel_image/scopes" "$seeds/scopes.cc"

    for version in 4 5; do
        clang -O2 -gdwarf-$version -gsplit-dwarf -c -o first.o "$seeds/module.c"
        ld.lld -n -e heavy --defsym=outside=heavy -o first first.o
        llvm-dwp -o first.dwp first.dwo
        for beside in dwo dwp; do
            join first first.$beside >"$out/kernel_image/$beside-$version"
        done
    done
    # Otherwise the fuzzer would find this one, by the path that the seeds hold.
    rm first.dwo
    # An embedded table of two functions.
    printf 'KSYM\1\0\0\0\2\0\0\0\0\0\20\0\0\0\0\0\30\0\0\0\0\100one\0\4\200\1two\0' >"$out/kernel_image/symtab"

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
        # One does not say where its notes are, so they must be told by their shape.
        [ $linux = 64 ] && notes=unlisted || notes=__start_notes
        clang --target=x86_64-linux-gnu -DLINUX=$linux -DRUNNING -D__start_notes="$notes" \
            -nostdlib -static -fuse-ld=lld -o running \
            -Wl,-n,-Ttext=0xffffffff81000000,--section-start=.loaded=0xffffffff81004000 \
            "$seeds"/{kallsyms.S,running.c}
        llvm-objcopy -O binary -j .text -j .data -j .loaded running memory
        for arch in 0 1 2; do
            # In the kernel, in the BPF program and twice in the module. Each changes only padding.
            # The 22 sets x86's interrupt flag, so that the kernel is not taken for isolated.
            printf %b "\\$arch" >stops
            printf %b22111111111111 '\20\0' '\1\100' '\101\100' '\102\100' >>stops
            join memory stops >"$out/linux/$linux-$arch"
        done
    done

    local kernels=({x86_64,i386,arm64,arm,cortex_m}-cfi.elf riscv64-{freertos,zephyr}.elf)
    make -s -C "$root/guests" OUT="$PWD" "${kernels[@]/#/$PWD/}"
    for kernel in "${kernels[@]}"; do
        llvm-objcopy -O binary "$kernel" memory
        truncate -s 8K memory
        join memory <(printf '\0' && printf %b11111111111 '\0\1\0\30\377' '\200\1\0\30\377') "$kernel" >"$out/linux/$kernel"
    done
    clang --target=x86_64-none-elf -c -o vmm.o "$seeds/vmm.S"
    llvm-objcopy -O binary -j .text vmm.o "$out/linux/vmm"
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
    printf '%s' "((struct task_struct *)memory.special[\$cpu + 2])->comm" >expression
    for variant in MAPLE RED_BLACK VDSO IN_KERNEL; do
        "${riscv[@]}" "${places[@]}" -D$variant -g -o process "$seeds/process.c" -Wl,-Tdata=0xffffffc000000000,-e,0
        llvm-objcopy -O binary -j .data process memory
        cat program >>memory
        truncate -s 24K memory
        clang --target=bpfel "${places[@]}" -D$variant -g -c -o process.o "$seeds/process.c"
        llvm-objcopy --dump-section .BTF=btf process.o
        join btf memory expression >"$out/tasks/btf-$variant"
    done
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

stubs() {
    for script in "$seeds"/gdb/*; do
        cp "$script" "$out/gdb"
        kernel=${script##*/}-fp.elf
        [ ! -f "$kernel" ] || join "$script" "$kernel" >"$out/gdb/$kernel"
    done
}

# The tests build every kind of record that the readers know, in files that no tool here would write.
inputs_of_tests() {
    local tests=(
        bundles exact guests history intervals kernel_images linker_maps lists logs maps modules naming
        programs reading saved_symbols simpleperf spans streams targets tracepoints
    )
    rm -rf labs && mkdir labs
    "${CARGO:-cargo}" test -q --manifest-path "$root/Cargo.toml" --workspace --test cli --no-run
    KERNRAY_KEEP_LABS=1 TMPDIR=$PWD/labs "${CARGO:-cargo}" test -q --manifest-path "$root/Cargo.toml" \
        --workspace --test cli -- "${tests[@]/%/::}" >tests.log || echo "some tests failed; see $PWD/tests.log" >&2
    find labs -type f -size -32k -exec sha1sum {} + | sort -u -k1,1 | while read -r sum file; do
        case $(head -c 8 "$file" | tr -d '\0'):$file in
        PERFILE2* | 2ELIFREP*) target=perf_data ;;
        *.bundle | *.tar*) target=bundle ;;
        *.kray | *.log) target=stream ;;
        *.ko | *.ko.*) target=module ;;
        ?ELF*) target=kernel_image ;;
        *) join "$text/oops" "$file" >"$out/symbol_list/$sum" && continue ;;
        esac
        cp "$file" "$out/$target/$sum"
        if [[ $target = perf_data || $target = stream ]]; then
            mapfile -t beside < <(find "${file%/*}" -type f -size -16k \
                \( -name '*.elf' -o -name '*.ko' -o -name 'vmlinux*' -o -name 'kallsyms*' \))
            join "$file" "${beside[@]:0:3}" >"$out/$target/$sum"
        fi
    done
    rm -rf labs
}

kernel_images
stubs
running_kernels
modules
symbol_lists
streams
perf_recordings
tracepoints
bundles
tasks
inputs_of_tests
