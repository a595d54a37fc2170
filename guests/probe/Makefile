# Builds the kernels into $(OUT). README.md says how to boot them.
OUT ?= ../../target/guests/probe

target.x86_64   := x86_64-unknown-none
target.costs    := x86_64-unknown-none
target.arm64    := aarch64-unknown-none-softfloat
target.riscv64  := riscv64gc-unknown-none-elf
target.cortex_m := thumbv7m-none-eabi
target.check-timer   := $(target.x86_64)
target.check-pmu     := $(target.arm64)
target.check-sbi     := $(target.riscv64)
target.check-systick := $(target.cortex_m)
RUST := x86_64 costs arm64 riscv64 cortex_m check-timer check-pmu check-sbi check-systick

# The hooks that each build of the C kernel counts calls by.
hooks.instrument := -finstrument-functions
hooks.mcount     := -pg
hooks.fentry     := -pg -mfentry
HOOKED := i386-instrument i386-mcount i386-fentry

# The other kernels in C: compiler and machine, and then the kernel's own source.
CLANG    := clang -fuse-ld=lld -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
I386     := $(CLANG) --target=i386-linux-elf -mgeneral-regs-only -Wl,--defsym=BASE=0x100000 \
	../machines/i386.S ../machines/i386.c ../machines/pc.c
CORTEX_M := -mcpu=cortex-m3 -mthumb -Wl,--defsym=BASE=0 src/machines/cortex_m.c
RISCV64  := -mabi=lp64 -mcmodel=medany -mno-relax
SBI      := $(RISCV64) -Wl,--defsym=BASE=0x80200000 src/machines/riscv64.c
ARM_GCC  := arm-none-eabi-gcc -Wl,--no-warn-rwx-segments
RISCV_GCC   := riscv64-linux-gnu-gcc -march=rv64imac_zicsr -Wl,--no-warn-rwx-segments
RISCV_CLANG := $(CLANG) --target=riscv64-none-elf -march=rv64imac
c.cortex_m-clang     := $(CLANG) --target=thumbv7m-none-eabi $(CORTEX_M) cortex_m.c
c.cortex_m-gcc       := $(ARM_GCC) $(CORTEX_M) cortex_m.c
c.riscv64-clang      := $(RISCV_CLANG) $(SBI) riscv64.c
c.check-timer-c      := $(I386) -DKERNRAY_CPUS=2 checks/timer.c
c.check-timer-1cpu-c := $(I386) checks/timer.c
c.check-sbi-c        := $(RISCV_GCC) $(SBI) checks/sbi.c
c.check-systick-c    := $(ARM_GCC) $(CORTEX_M) checks/systick.c
c.kvm-sbi            := $(RISCV_CLANG) $(RISCV64) -Wl,--defsym=BASE=0x80000000 checks/kvm_sbi.c
C := $(patsubst c.%,%,$(filter c.%,$(.VARIABLES)))

all: $(patsubst %,$(OUT)/%.elf,$(RUST) $(HOOKED) $(C) smallest smallest-off)

# Where rustup cannot add the targets, `cargo xtask test` builds them.
KERNRAY_DOWNLOADS ?= $(or $(CARGO_TARGET_DIR),../../target)/downloads
SYSROOT := $(abspath $(wildcard $(KERNRAY_DOWNLOADS)/rust-$(word 2,$(shell rustc --version))))
# It would take the place of the flags in .cargo/config.toml.
unexport RUSTFLAGS
cargo = cargo $(1) --quiet --locked --target $(2) --target-dir $(OUT)/cargo \
	$(if $(SYSROOT),--config 'target.$(2).rustflags = ["--sysroot=$(SYSROOT)"]')

$(RUST:%=$(OUT)/%.elf): $(OUT)/%.elf: always
	$(call cargo,build,$(target.$*)) --release --example $*
	cp $(OUT)/cargo/$(target.$*)/release/examples/$* $@

$(OUT)/smallest.elf $(OUT)/smallest-off.elf: $(OUT)/smallest%elf: always
	$(call cargo,build,$(target.cortex_m)) --profile small --example smallest $(if $(findstring off,$*),--features off)
	cp $(OUT)/cargo/$(target.cortex_m)/small/examples/smallest $@

# Every call in the source stays a call, so that the stacks and the counts are known.
FLAGS := -O2 -g -Wall -Wextra -Werror -I.. -Isrc/machines -I../../crates/kernray-probe/include \
	-ffreestanding -fno-pic -fno-stack-protector -fno-inline -fno-optimize-sibling-calls -fno-unroll-loops
LINK := -nostdlib -static -Wl,-T,link.ld,-n,--build-id=sha1
WORKLOAD := -c ../mixed.c -Dkernel_main=unused_main -ffunction-sections
# A command without what only linking takes.
compiler = $(filter-out -Wl% -fuse-ld=% %.c %.S,$(1))

$(HOOKED:%=$(OUT)/%.elf): $(OUT)/i386-%.elf: always
	mkdir -p $(OUT)
	$(call compiler,$(I386)) $(FLAGS) $(hooks.$*) $(WORKLOAD) -o $@.o
	$(I386) $(FLAGS) $(LINK) i386.c $@.o -o $@

$(C:%=$(OUT)/%.elf): $(OUT)/%.elf: always
	mkdir -p $(OUT)
	$(call compiler,$(c.$*)) $(FLAGS) $(WORKLOAD) -o $@.o
	$(c.$*) $(FLAGS) $(LINK) -Wl,--gc-sections $@.o -o $@

# Most of the probe's triggers are compiled only for their own targets.
lint: $(RUST:%=lint-%)
	cargo fmt --check

lint-%:
	$(call cargo,clippy,$(target.$*)) --example $* $(if $(filter cortex_m,$*),--example smallest) -- -D warnings
	$(call cargo,clippy,$(target.$*)) --manifest-path ../../crates/kernray-probe/Cargo.toml -- -D warnings

.PHONY: all always lint
