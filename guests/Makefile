# Builds MACHINE-VARIANT.elf into $(OUT) with clang and lld. README.md says how to boot them.
OUT    ?= ../target/guests
LAYOUT ?= link.ld

MACHINES := x86_64 i386 arm64 arm cortex_m riscv64
VARIANTS := cfi fp leaf nested endless panic exact calls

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

# These run under a VMM that starts them with a stack, and has set up any paging.
HOSTED := hosted64 hosted32
flags.hosted64 := $(flags.x86_64)
base.hosted64  := 0x100000
flags.hosted32 := $(flags.i386)
base.hosted32  := 0x100000

# These have only the `steady` workload. Older versions of lld cannot link for all of them.
BARE := mips mipsel mips64 mips64el ppc ppc64 ppc64le s390x loongarch64 riscv32 arm64_be armeb avr
MIPS := -mno-abicalls -G0 -msoft-float
PPC  := -msoft-float -mno-altivec
flags.mips        := --target=mips-linux-gnu $(MIPS)
flags.mipsel      := --target=mipsel-linux-gnu $(MIPS)
flags.mips64      := --target=mips64-linux-gnuabi64 -march=mips64 $(MIPS)
flags.mips64el    := --target=mips64el-linux-gnuabi64 -march=mips64 $(MIPS)
flags.ppc         := --target=powerpc-linux-gnu $(PPC)
flags.ppc64       := --target=powerpc64-linux-gnu -mabi=elfv2 $(PPC)
flags.ppc64le     := --target=powerpc64le-linux-gnu $(PPC)
flags.s390x       := --target=s390x-linux-gnu -msoft-float
flags.loongarch64 := --target=loongarch64-linux-gnusf -msoft-float
flags.riscv32     := --target=riscv32-none-elf -march=rv32imac -mcmodel=medany -mno-relax
flags.arm64_be    := --target=aarch64_be-none-elf -mgeneral-regs-only -mstrict-align
flags.armeb       := --target=armebv7a-none-eabi -mcpu=cortex-a15 -mfloat-abi=soft
flags.avr         := --target=avr -mmcu=atmega2560
base.mips         := 0x80100000
base.mipsel       := 0x80100000
base.mips64       := 0xffffffff80100000
base.mips64el     := 0xffffffff80100000
base.ppc          := 0x100000
base.ppc64        := 0x10000000
base.ppc64le      := 0x10000000
base.s390x        := 0x20000
base.loongarch64  := 0x200000
base.riscv32      := 0x80000000
base.arm64_be     := 0x40200000
base.armeb        := 0x40200000
base.avr          := 0

# For each variant: what an unwinder has to go by, and the workload.
CFI := -g -fomit-frame-pointer
FP  := -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
variant.cfi     := $(CFI) mixed.c
variant.fp      := $(FP) -Wl,--strip-debug mixed.c
variant.exidx   := -fomit-frame-pointer -funwind-tables -Wl,--strip-debug mixed.c
variant.leaf    := -g $(FP) leaf.c quiet.c
variant.nested  := $(FP) -Wl,--strip-debug nested.c quiet.c
variant.panic   := $(CFI) panic.c quiet.c
variant.steady  := $(CFI) machines/bare.S steady.c
variant.untimed := $(CFI) steady.c quiet.c
variant.exits   := $(CFI) machines/bare.S exits.c
variant.generated = $(CFI) quiet.c $(WORKLOAD)
variant.endless := $(CFI) -DROUNDS=-1u mixed.c
variant.tasks   := $(CFI) -Wl,--wrap=timer_interrupt machines/switch.S tasks.c quiet.c
variant.busy    := $(variant.tasks) -DROUNDS=-1u
variant.freertos := $(variant.tasks) -DLIKE_FREERTOS
variant.zephyr  := $(variant.tasks) -DLIKE_ZEPHYR
variant.exact   := $(CFI) -DTICKS_PER_SECOND=1000 -Wl,--wrap=timer_interrupt machines/switch.S machines/exact.S exact.c
variant.calls   := $(CFI) calls.c quiet.c
variant.exact2  := $(variant.exact) -DSECOND_CPU=1

# Every call in the source stays a call, so that the stacks are known.
CLANG   = $(if $(filter $(BARE),$(machine)),clang-19,clang)
COMPILE = $(CLANG) -O2 -Wall -Wextra -Werror -I. -ffreestanding -fno-pic -fno-stack-protector \
	-fno-inline -fno-optimize-sibling-calls -fno-unroll-loops -fno-asynchronous-unwind-tables \
	-nostdlib -static -fuse-ld=lld -Wno-unused-command-line-argument -Wl,-n,--build-id=none

KERNELS := $(foreach m,$(MACHINES),$(VARIANTS:%=$m-%)) arm-exidx cortex_m-exidx $(BARE:%=%-steady)
KERNELS += x86_64-untimed $(HOSTED:%=%-steady) $(HOSTED:%=%-exits)
KERNELS += x86_64-tasks x86_64-busy arm64-tasks riscv64-tasks riscv64-freertos riscv64-zephyr riscv64-exact2
SOURCES := Makefile $(wildcard *.ld *.[ch] machines/* programs/*)
machine  = $(word 1,$(subst -, ,$*))
variant  = $(word 2,$(subst -, ,$*))

all: $(KERNELS:%=$(OUT)/%.elf)

$(OUT)/%.elf: $(SOURCES) | $(OUT)
	$(COMPILE) $(flags.$(machine)) -Wl,-T,$(LAYOUT),--defsym=BASE=$(base.$(machine)) -I$(OUT) -o $@ \
		$(addprefix machines/,$(sources.$(machine))) $(variant.$(variant))

# The x86-64 kernel carries two user programs, both linked at one address.
PROGRAM = $(COMPILE) $(flags.x86_64) $(CFI) -Wl,-T,link.ld,--defsym=BASE=0x400000 programs/start.S $<
$(VARIANTS:%=$(OUT)/x86_64-%.elf) $(OUT)/x86_64-generated.elf $(OUT)/x86_64-untimed.elf $(OUT)/x86_64-tasks.elf $(OUT)/x86_64-busy.elf: $(OUT)/ping.bin $(OUT)/pong.bin

$(OUT)/%.bin: programs/%.c $(SOURCES) | $(OUT)
	$(PROGRAM) -o $(OUT)/$*.elf
	$(PROGRAM) -o $@ -Wl,--oformat=binary

$(OUT):
	mkdir -p $@

.PHONY: all
