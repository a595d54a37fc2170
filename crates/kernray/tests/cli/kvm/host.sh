# What each script in the emulated host begins with.
# shellcheck shell=sh
for module in irqbypass kvm kvm-amd; do insmod /modules/$module.ko; done
export HOME=/out/home

# await COMMAND...: until it succeeds. No test is about speed: the limit turns a hang into a failure.
await() (
    set +x
    for _ in $(seq 1500); do "$@" && exit; sleep 0.2; done
    echo "gave up waiting for: $*"
    exit 1
)

# guest NAME KERNEL [OPTION...]: starts our VMM, and puts its id in the variable and the file NAME.
guest() {
    name=$1 kernel=$2
    shift 2
    vmm /"$kernel".elf --name "$name" "$@" &
    eval "$name"=$!
    echo $! > "$name"
    await test -e "$name".status
}

size_of() { if [ -e "$1" ]; then wc -c < "$1"; else echo 0; fi; }
has_bytes() { [ -e "$1" ] && [ "$(wc -c < "$1")" -ge "$2" ]; }

# start NAME OPTION...: starts to record NAME.kray.
start() {
    recording=$1
    shift
    kernray vm -o "$recording".kray "$@" 2> "$recording".log &
    recorder=$!
}

has_grown_or_failed() { has_bytes "$recording".kray "$1" || ! kill -0 "$recorder"; }

# grow BYTES: until the recording is longer by so much, however slow the host is.
grow() { await has_grown_or_failed $(($(size_of "$recording".kray) + $1)); }

finish() {
    kill "$recorder" || true
    wait "$recorder" || { cat "$recording".log; false; }
    cat "$recording".log
}

# record NAME BYTES OPTION...
record() {
    name=$1 bytes=$2
    shift 2
    start "$name" "$@"
    grow "$bytes"
    finish
}

# refused NAME COMMAND...: keeps its message and its status in the file NAME.
refused() {
    name=$1
    shift
    "$@" 2> "$name" || echo "status $?" >> "$name"
}

status_has() { grep -q "$2" "$1".status; }
status_of() { sed "s/.*$2=\([0-9]*\).*/\1/" "$1".status; }
has_more() { [ "$(status_of "$1" "$2")" -gt "$3" ]; }

# advances NAME COUNTER: the guest still runs.
advances() { await has_more "$1" "$2" $(($(status_of "$1" "$2") + 10)); }
