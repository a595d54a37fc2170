//! What `perf evlist` and `perf report --stats` tell of a file, in the words of `perf_event.h`.

use std::collections::BTreeMap;
use std::io;

use super::PerfData;
use super::abi::{flag, kind};
use super::attr::Attr;
use super::cursor::Endian;
use super::record::RecordHeader;

const KERNEL_RECORDS: &str = "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX \
    ITRACE_START LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE \
    AUX_OUTPUT_HW_ID CALLCHAIN_DEFERRED";
const TOOL_RECORDS: &str = "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX \
    AUXTRACE_INFO AUXTRACE AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND \
    EVENT_UPDATE TIME_CONV FEATURE COMPRESSED FINISHED_INIT COMPRESSED2 BPF_METADATA";

/// Each of these lists has a word for each bit, from the lowest.
const SAMPLE_FIELDS: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW \
    BRANCH_STACK REGS_USER STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR \
    AUX CGROUP DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT";
const READ_FIELDS: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const BRANCH_FILTERS: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX \
    COND CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
const FLAGS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv \
    exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark precise_ip precise_ip \
    mmap_data sample_id_all exclude_host exclude_guest exclude_callchain_kernel \
    exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward namespaces \
    ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap \
    defer_callchain defer_output";

/// An event's settings, each with its name.
pub struct Settings {
    /// `sample_freq` or `sample_period`.
    pub rate: (&'static str, u64),
    /// The members of its `perf_event_attr` that are not zero.
    pub members: Vec<(&'static str, String)>,
}

impl PerfData {
    /// Of each event, in the order of the recording's.
    pub fn settings(&self) -> Vec<Settings> {
        let settings = |attr: &Attr| {
            let rate = if attr.is(flag::FREQ) { "sample_freq" } else { "sample_period" };
            let members = members(attr, self.scan.endian);
            Settings { rate: (rate, attr.period_or_frequency), members }
        };
        self.scan.attrs.list().iter().map(settings).collect()
    }

    /// How many sound records there are of each type. Compressed ones count as what they hold.
    pub fn count_records(&self) -> io::Result<Vec<(String, u64)>> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for chunk in &self.scan.chunks {
            let len = chunk.range.end - chunk.range.start;
            let bytes = self.scan.blobs[chunk.blob].read(chunk.range.start, len)?;
            let mut rest = &bytes[..];
            while let Some(header) = RecordHeader::parse(self.scan.endian, rest) {
                *counts.entry(header.kind).or_default() += 1;
                rest = rest.get(RecordHeader::SIZE.max(header.size.into())..).unwrap_or_default();
            }
        }
        Ok(counts.into_iter().map(|(kind, count)| (record_name(kind), count)).collect())
    }
}

fn record_name(record: u32) -> String {
    let (names, first) =
        if record < kind::ATTR { (KERNEL_RECORDS, kind::MMAP) } else { (TOOL_RECORDS, kind::ATTR) };
    let name = record.checked_sub(first).and_then(|index| names.split(' ').nth(index as usize));
    name.map_or_else(|| format!("TYPE_{record}"), String::from)
}

fn members(attr: &Attr, endian: Endian) -> Vec<(&'static str, String)> {
    let at = |offset: usize| endian.cursor(attr.bytes.get(offset..).unwrap_or_default());
    let word = |offset| at(offset).u64().unwrap_or(0);
    let half = |offset| at(offset).u32().map_or(0, u64::from);
    let number = |value: u64| (value != 0).then(|| value.to_string());
    let hex = |value: u64| (value != 0).then(|| format!("{value:#x}"));

    let mut members = vec![
        ("type", number(attr.kind.into())),
        ("size", number(half(4))),
        ("config", hex(attr.config)),
        ("{ sample_period, sample_freq }", number(attr.period_or_frequency)),
        ("sample_type", bits(attr.fields, SAMPLE_FIELDS)),
        ("read_format", bits(attr.read_format, READ_FIELDS)),
    ];
    // A big-endian compiler fills a bit field from its top, though not the bits of a number.
    let shift = if endian == Endian::Big { 62 - flag::PRECISE_SHIFT } else { flag::PRECISE_SHIFT };
    members.extend(FLAGS.split(' ').zip(0..).map(|(name, bit)| match bit {
        flag::PRECISE_SHIFT => (name, number(word(40) >> shift & 3)),
        _ => (name, number((attr.flags & !flag::PRECISE) >> bit & 1)),
    }));
    members.extend([
        ("{ wakeup_events, wakeup_watermark }", number(half(48))),
        ("bp_type", number(half(52))),
        ("{ bp_addr, config1 }", hex(word(56))),
        ("{ bp_len, config2 }", hex(word(64))),
        ("branch_sample_type", bits(attr.branch_format, BRANCH_FILTERS)),
        ("sample_regs_user", hex(attr.user_registers)),
        ("sample_stack_user", number(attr.user_stack_size.into())),
        ("clockid", number(half(92))),
        ("sample_regs_intr", hex(word(96))),
        ("aux_watermark", number(half(104))),
        ("sample_max_stack", number(attr.max_stack.into())),
        ("aux_sample_size", number(half(112))),
        ("sig_data", number(word(120))),
        ("config3", hex(word(128))),
    ]);
    members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// A bit that is newer than its list is given as a number.
fn bits(set: u64, names: &str) -> Option<String> {
    let name = |bit| names.split(' ').nth(bit).map_or(format!("{:#x}", 1_u64 << bit), String::from);
    let names: Vec<_> = (0..64).filter(|bit| set >> bit & 1 == 1).map(name).collect();
    (set != 0).then(|| names.join("|"))
}
