#!/usr/bin/env bash
# Many short processes that walk folders, compress, copy, pass messages, interpret and compile.
# usage: workload.sh PROCESSOR_SECONDS PERF
set -eu
ticks=$(($1 * $(getconf CLK_TCK)))
perf=$2

ticks_used_by_children() {
    awk '{ print $16 + $17 }' "/proc/$$/stat"
}

while (($(ticks_used_by_children) < ticks)); do
    find /usr/include /usr/share -name '*.h' >/dev/null 2>&1 || true
    head -c 3M /dev/urandom | gzip >/dev/null
    dd if=/dev/zero of=/dev/null bs=512 count=300000 status=none
    "$perf" bench sched messaging --group 1 --nr_loops 100 >/dev/null
    awk 'BEGIN { for (i = 0; i < 300000; i++) seen[i % 5000] = sprintf("%d", i) }'
    for i in {1..60}; do
        echo "int f$i(int *a, int n) { int s = 0; while (n--) s += a[n] * $i; return s; }"
    done | cc -O2 -x c -S -o - - >/dev/null
done
