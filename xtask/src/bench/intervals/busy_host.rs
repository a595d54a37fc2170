//! Makes up a million tracepoint hits, which only root could record, in a perf.data that perf reads.

const EVENTS: u64 = 1_000_000;
const CPUS: u32 = 8;
/// How many times each CPU gets to do something before its buffer is written out.
const ROUND: u32 = 1000;
const PID: u32 = 1000;

const COMM: u32 = 3;
const SAMPLE: u32 = 9;
const FINISHED_ROUND: u32 = 68;

/// A name, the fields after the common ones with their offsets and sizes, and a print format.
type Tracepoint = (&'static str, &'static [(&'static str, u32, u32)], &'static str);

const COMMON: [(&str, u32, u32); 4] = [
    ("unsigned short common_type", 0, 2),
    ("unsigned char common_flags", 2, 1),
    ("unsigned char common_preempt_count", 3, 1),
    ("int common_pid", 4, 4),
];

const KVM: [Tracepoint; 2] = [
    (
        "kvm_exit",
        &[
            ("unsigned int exit_reason", 8, 4),
            ("unsigned long guest_rip", 16, 8),
            ("u32 isa", 24, 4),
            ("u64 info1", 32, 8),
            ("u64 info2", 40, 8),
            ("unsigned int vcpu_id", 56, 4),
        ],
        r#""reason %s", __print_symbolic(REC->exit_reason, { 1, "EXTERNAL_INTERRUPT" }, { 10, "CPUID" }, { 12, "HLT" }, { 32, "MSR_WRITE" }, { 48, "EPT_VIOLATION" })"#,
    ),
    ("kvm_entry", &[("unsigned int vcpu_id", 8, 4), ("unsigned long rip", 16, 8)], r#""""#),
];

const SCHED: [Tracepoint; 2] = [
    (
        "sched_switch",
        &[
            ("char prev_comm[16]", 8, 16),
            ("pid_t prev_pid", 24, 4),
            ("int prev_prio", 28, 4),
            ("long prev_state", 32, 8),
            ("char next_comm[16]", 40, 16),
            ("pid_t next_pid", 56, 4),
            ("int next_prio", 60, 4),
        ],
        r#""prev_state=%s", REC->prev_state ? __print_flags(REC->prev_state, "|", { 1, "S" }) : "R""#,
    ),
    (
        "sched_waking",
        &[
            ("char comm[16]", 8, 16),
            ("pid_t pid", 24, 4),
            ("int prio", 28, 4),
            ("int target_cpu", 32, 4),
        ],
        r#""""#,
    ),
];

/// Each CPU runs a vCPU of one guest, which exits at any of 4,096 instructions.
pub fn exits() -> Vec<u8> {
    let step = |cpu: &mut Cpu| {
        let (tid, vcpu) = (PID + cpu.number, u64::from(cpu.number));
        let reason = [1, 10, 12, 32, 32, 32, 48, 48][cpu.random(8) as usize];
        let rip = 0xffff_ffff_8100_0000 + 64 * cpu.random(4096);
        cpu.hit(0, tid, &[reason, rip, 1, 0, 0, 0, vcpu]);
        cpu.hit(1, tid, &[vcpu, rip]);
    };
    file("kvm", &KVM, CPUS, step)
}

/// On each CPU, eight threads wake each other and sleep.
pub fn switches() -> Vec<u8> {
    const EACH: u32 = 8;
    let step = |cpu: &mut Cpu| {
        let tid = |cpu: &Cpu| PID + EACH * cpu.number + cpu.thread;
        let prev = tid(cpu);
        cpu.thread = (cpu.thread + 1 + cpu.random(u64::from(EACH) - 1) as u32) % EACH;
        let (next, comm) = (u64::from(tid(cpu)), u64::from_le_bytes(*b"worker\0\0"));
        cpu.hit(1, prev, &[comm, 0, next, cpu.number.into()]);
        cpu.hit(0, prev, &[comm, 0, prev.into(), 1, comm, 0, next]);
    };
    file("sched", &SCHED, CPUS * EACH, step)
}

struct Cpu {
    number: u32,
    /// Which of its threads is running.
    thread: u32,
    time: u64,
    seed: u64,
    buffer: Vec<u8>,
}

impl Cpu {
    fn random(&mut self, limit: u64) -> u64 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.seed >> 33) % limit
    }

    /// `fields` are the payload's words after the common one.
    fn hit(&mut self, event: u64, tid: u32, fields: &[u64]) {
        self.time += 500 + self.random(9000);
        let ip = 0xffff_ffff_8100_0000;
        let mut body = words(&[id(event), ip, pair(PID, tid), self.time, self.number.into(), 1]);
        body.extend((8 * fields.len() as u32 + 12).to_le_bytes());
        body.extend(
            words(&[pair(id(event) as u32, tid)]).iter().chain(&words(fields)).chain(&[0; 4]),
        );
        record(&mut self.buffer, SAMPLE, &body);
    }
}

/// Both the tracepoint's, and that in its samples.
fn id(event: u64) -> u64 {
    1 + event
}

fn file(system: &str, tracepoints: &[Tracepoint; 2], threads: u32, step: fn(&mut Cpu)) -> Vec<u8> {
    let mut records = Vec::new();
    for tid in PID..PID + threads {
        let name = u64::from_le_bytes(*b"worker\0\0");
        record(&mut records, COMM, &words(&[pair(PID, tid), name, pair(PID, tid), 0, 0, id(0)]));
    }
    let cpu =
        |number: u32| Cpu { number, thread: 0, time: 0, seed: number.into(), buffer: Vec::new() };
    let mut cpus: Vec<_> = (0..CPUS).map(cpu).collect();
    for _ in 0..EVENTS.div_ceil(u64::from(2 * CPUS * ROUND)) {
        let start = cpus.iter().map(|cpu| cpu.time).fold(1_000_000_000, u64::max);
        for cpu in &mut cpus {
            cpu.time = start;
            (0..ROUND).for_each(|_| step(cpu));
            records.append(&mut cpu.buffer);
        }
        record(&mut records, FINISHED_ROUND, &[]);
    }

    let text =
        |text: &str| [&64_u32.to_le_bytes()[..], format!("{text:\0<64}").as_bytes()].concat();
    let features = [
        (1, tracing_data(system, tracepoints)),
        (3, text("busy-host")),
        (6, text("x86_64")),
        (7, words(&[pair(CPUS, CPUS)])),
        (9, text("GenuineIntel,6,85,4")),
    ];
    let mut file = header(records.len() as u64, features.iter().map(|(bit, _)| 1 << bit).sum());
    file.append(&mut records);
    let mut offset = file.len() + 16 * features.len();
    for (_, section) in &features {
        file.extend(words(&[offset as u64, section.len() as u64]));
        offset += section.len();
    }
    file.extend(features.into_iter().flat_map(|(_, section)| section));
    file
}

/// With the two events' ids and attributes.
fn header(records: u64, features: u64) -> Vec<u8> {
    const SIZE: u64 = 104;
    const ENTRY: u64 = 64 + 16;
    const TRACEPOINT: u32 = 2;
    const IDENTIFIER_IP_TID_TIME_CPU_PERIOD_RAW: u64 = 0x1_0587;
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    let (magic, attrs) = (u64::from_le_bytes(*b"PERFILE2"), SIZE + 16);
    let sections = [attrs, 2 * ENTRY, attrs + 2 * ENTRY, records, 0, 0];
    let entry = |event: u64| {
        let (kind, fields) = (pair(TRACEPOINT, 64), IDENTIFIER_IP_TID_TIME_CPU_PERIOD_RAW);
        [kind, id(event), 1, fields, 0, SAMPLE_ID_ALL, 0, 0, SIZE + 8 * event, 8]
    };
    let start = [&[magic, SIZE, ENTRY][..], &sections, &[features, 0, 0, 0], &[id(0), id(1)]];
    words(&[&start.concat()[..], &entry(0), &entry(1)].concat())
}

fn tracing_data(system: &str, tracepoints: &[Tracepoint; 2]) -> Vec<u8> {
    let lines = |fields: &[(&str, u32, u32)]| -> String {
        let line = |(field, offset, size): &(&str, u32, u32)| {
            format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
        };
        fields.iter().map(line).collect()
    };
    let sized = |text: &str| [&words(&[text.len() as u64]), text.as_bytes()].concat();
    let page =
        lines(&[(" u64 timestamp", 0, 8), (" local_t commit", 8, 8), (" char data", 16, 4080)]);
    let mut data = b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0header_page\0".to_vec();
    data.extend([&sized(&page)[..], b"header_event\0", &sized(""), &words(&[pair(0, 1)])].concat());
    data.extend(system.bytes().chain([0]).chain(2_u32.to_le_bytes()));
    for (event, (name, fields, print)) in (0..).zip(tracepoints) {
        let (id, common, own) = (id(event), lines(&COMMON), lines(fields));
        data.extend(sized(&format!(
            "name: {name}\nID: {id}\nformat:\n{common}\n{own}\nprint fmt: {print}\n"
        )));
    }
    // No symbols, strings or commands.
    data.extend([0; 16]);
    data
}

fn record(out: &mut Vec<u8>, kind: u32, body: &[u8]) {
    const IN_KERNEL: u64 = 1 << 32;
    out.extend((u64::from(kind) | IN_KERNEL | (8 + body.len() as u64) << 48).to_le_bytes());
    out.extend(body);
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}
