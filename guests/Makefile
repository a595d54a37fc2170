# Builds MACHINE-VARIANT.elf into $(OUT) with clang and lld. README.md says how to boot them.
OUT ?= ../target/guests

MACHINES := x86_64 i386 arm64 arm cortex_m riscv64
VARIANTS := cfi fp leaf nested endless panic

# For each machine: compiler flags, load address, sources under machines/.
flags.x86_64     := --target=x86_64-none-elf -mgeneral-regs-only -mno-red-zone
base.x86_64      := 0x100000
sources.x86_64   := x86_64.S x86_64.c pc.c
flags.i386       := --target=i386-none-elf -mgeneral-regs-only
base.i386        := 0x100000
sources.i386     := i386.S i386.c pc.c
flags.arm64      := --target=aarch64-none-elf -mgeneral-regs-only -mstrict-align
base.arm64       := 0x40200000
sources.arm64    := arm64.S arm_virt.c
flags.arm        := --target=armv7a-none-eabi -mcpu=cortex-a15 -mfloat-abi=soft
base.arm         := 0x40200000
sources.arm      := arm.S arm_virt.c
flags.cortex_m   := --target=thumbv7m-none-eabi
base.cortex_m    := 0
sources.cortex_m := cortex_m.c
flags.riscv64    := --target=riscv64-none-elf -march=rv64imac -mcmodel=medany -mno-relax
base.riscv64     := 0x80000000
sources.riscv64  := riscv64.S riscv64.c

# For each variant: what an unwinder has to go by, and the workload.
CFI := -g -fomit-frame-pointer
FP  := -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
variant.cfi     := $(CFI) mixed.c
variant.fp      := $(FP) -Wl,--strip-debug mixed.c
variant.exidx   := -fomit-frame-pointer -funwind-tables -Wl,--strip-debug mixed.c
variant.leaf    := -g $(FP) leaf.c quiet.c
variant.nested  := $(FP) -Wl,--strip-debug nested.c quiet.c
variant.panic   := $(CFI) panic.c quiet.c
variant.endless := $(CFI) -DROUNDS=-1u mixed.c

# Every call in the source stays a call, so that the stacks are known.
COMPILE := clang -O2 -Wall -Wextra -Werror -I. -ffreestanding -fno-pic -fno-stack-protector \
	-fno-inline -fno-optimize-sibling-calls -fno-unroll-loops -fno-asynchronous-unwind-tables \
	-nostdlib -static -fuse-ld=lld -Wno-unused-command-line-argument -Wl,-T,link.ld,-n,--build-id=none

KERNELS := $(foreach m,$(MACHINES),$(VARIANTS:%=$m-%)) arm-exidx cortex_m-exidx
SOURCES := Makefile link.ld $(wildcard *.[ch] machines/* programs/*)
machine  = $(word 1,$(subst -, ,$*))
variant  = $(word 2,$(subst -, ,$*))

all: $(KERNELS:%=$(OUT)/%.elf)

$(OUT)/%.elf: $(SOURCES) | $(OUT)
	$(COMPILE) $(flags.$(machine)) -Wl,--defsym=BASE=$(base.$(machine)) -I$(OUT) -o $@ \
		$(addprefix machines/,$(sources.$(machine))) $(variant.$(variant))

# The x86-64 kernel carries two user programs, both linked at one address.
PROGRAM = $(COMPILE) $(flags.x86_64) $(CFI) -Wl,--defsym=BASE=0x400000 programs/start.S $<
$(VARIANTS:%=$(OUT)/x86_64-%.elf): $(OUT)/ping.bin $(OUT)/pong.bin

$(OUT)/%.bin: programs/%.c $(SOURCES) | $(OUT)
	$(PROGRAM) -o $(OUT)/$*.elf
	$(PROGRAM) -o $@ -Wl,--oformat=binary

$(OUT):
	mkdir -p $@

.PHONY: all
