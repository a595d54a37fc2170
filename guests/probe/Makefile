# Builds the kernels into $(OUT). README.md says how to boot them.
OUT ?= ../../target/guests/probe

target.x86_64   := x86_64-unknown-none
target.costs    := x86_64-unknown-none
target.arm64    := aarch64-unknown-none-softfloat
target.riscv64  := riscv64gc-unknown-none-elf
target.cortex_m := thumbv7m-none-eabi
RUST := x86_64 costs arm64 riscv64 cortex_m

# The hooks that each build of the C kernel counts calls by.
hooks.instrument := -finstrument-functions
hooks.mcount     := -pg
hooks.fentry     := -pg -mfentry
C := i386-instrument i386-mcount i386-fentry

all: $(patsubst %,$(OUT)/%.elf,$(RUST) $(C) smallest smallest-off)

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
COMPILE := clang --target=i386-linux-elf -O2 -g -Wall -Wextra -Werror -I.. -I../../crates/kernray-probe/include \
	-ffreestanding -mgeneral-regs-only -fno-pic -fno-stack-protector -fno-omit-frame-pointer \
	-fno-inline -fno-optimize-sibling-calls -fno-unroll-loops

$(C:%=$(OUT)/%.elf): $(OUT)/i386-%.elf: always
	mkdir -p $(OUT)
	$(COMPILE) $(hooks.$*) -c ../mixed.c -Dkernel_main=unused_main -o $@.o
	$(COMPILE) -nostdlib -static -fuse-ld=lld -Wl,-T,link.ld,-n,--build-id=sha1,--defsym=BASE=0x100000 \
		../machines/i386.S ../machines/i386.c ../machines/pc.c i386.c $@.o -o $@

# Most of the probe's triggers are compiled only for their own targets.
lint: $(RUST:%=lint-%)
	cargo fmt --check

lint-%:
	$(call cargo,clippy,$(target.$*)) --example $* $(if $(findstring cortex_m,$*),--example smallest) -- -D warnings
	$(call cargo,clippy,$(target.$*)) --manifest-path ../../crates/kernray-probe/Cargo.toml -- -D warnings

.PHONY: all always lint
