//! A recording of tracepoints, with the formats that describe them.

use super::{FIRST_TRACEPOINT, PERIOD, PerfData, marker, mode};

const COMMON: &str = "unsigned short common_type:2, unsigned char common_flags:1, \
                      unsigned char common_preempt_count:1, int common_pid:4";

/// The kernel's `printk_formats`.
const STRINGS: &str = r#"0x1234 : "Start \"it\"""#;

#[derive(Clone, Copy)]
pub struct Tracepoint<'a> {
    /// `system:event`
    pub name: &'a str,
    /// Each declaration with its size, as in `char comm[16]:16, int pid:4`.
    pub fields: &'a str,
    /// The arguments of its `printf`.
    pub print: &'a str,
}

impl Tracepoint<'_> {
    /// Declarations, offsets and sizes, as C lays them out.
    fn layout(&self) -> Vec<(&str, u64, u64)> {
        let mut end = 0_u64;
        let fields = COMMON.split(", ").chain(self.fields.split(", "));
        let place = |(declaration, size): (_, &str)| {
            let size: u64 = size.parse().unwrap();
            let offset = end.next_multiple_of(if size > 8 { 1 } else { size });
            end = offset + size;
            (declaration, offset, size)
        };
        fields.map(|field| field.split_once(':').unwrap()).map(place).collect()
    }

    fn format(&self, id: u64) -> String {
        let line = |(declaration, offset, size): (&str, u64, u64)| {
            let signed = u8::from(!declaration.starts_with('u'));
            format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
        };
        let fields: String = self.layout().into_iter().map(line).collect();
        let (name, print) = (self.name.split_once(':').unwrap().1, self.print);
        format!("name: {name}\nID: {id}\nformat:\n{fields}\nprint fmt: {print}\n")
    }
}

/// Its first event is `cpu-clock`. What is set here holds for the records that follow.
pub struct Traced<'a> {
    pub data: PerfData,
    tracepoints: Vec<Tracepoint<'a>>,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// In the kernel, innermost first.
    pub stack: Vec<u64>,
}

impl<'a> Traced<'a> {
    pub fn new(mut data: PerfData, tracepoints: &[Tracepoint<'a>]) -> Self {
        const TRACING_DATA: u64 = 1;
        let target = data.target;
        let word = if target.is_64_bit { 8 } else { 4 };
        let start = target.bytes().raw(b"\x17\x08\x44tracing0.6\0");
        // The recorder is a 32-bit program, so only the page's header tells the kernel's size.
        let start = start.raw(&[target.is_big_endian.into(), 4]).u32(4096);
        let page = format!("\tfield: local_t commit;\toffset:8;\tsize:{word};\tsigned:1;\n");
        let page = start.raw(b"header_page\0").u64(page.len() as u64).raw(page.as_bytes());
        let headers = page.raw(b"header_event\0").u64(0);
        let mut section = headers.u32(0).u32(tracepoints.len() as u32);
        for (id, tracepoint) in (FIRST_TRACEPOINT..).zip(tracepoints) {
            let (system, format) =
                (tracepoint.name.split(':').next().unwrap(), tracepoint.format(id));
            section =
                section.text(system, 1).u32(1).u64(format.len() as u64).raw(format.as_bytes());
            data.events.push(id);
        }
        let section = section.u32(0).u32(STRINGS.len() as u32).raw(STRINGS.as_bytes());
        data.features.push((TRACING_DATA, section.u64(0).data));
        Self { data, tracepoints: tracepoints.into(), pid: 0, tid: 0, cpu: 0, stack: vec![0] }
    }

    /// Microseconds after the tenth second.
    pub fn at(&mut self, microseconds: u64) -> &mut Self {
        self.data.time = 10_000_000_000 + 1000 * microseconds;
        self
    }

    pub fn by(&mut self, pid: u32, tid: u32) -> &mut Self {
        (self.pid, self.tid) = (pid, tid);
        self
    }

    pub fn on(&mut self, cpu: u32) -> &mut Self {
        self.cpu = cpu;
        self
    }

    pub fn within(&mut self, stack: &[u64]) -> &mut Self {
        self.stack = stack.into();
        self
    }

    /// `values` are such as `pid=7 comm=sh gpa=0x1000`. All other fields are zero.
    pub fn hit(&mut self, event: &str, values: &str) -> &mut Self {
        let index = self.tracepoints.iter().position(|it| it.name.ends_with(event)).unwrap();
        let mut values: Vec<_> =
            values.split_whitespace().map(|it| it.split_once('=').unwrap()).collect();
        let layout = self.tracepoints[index].layout();
        let end = layout.last().map_or(0, |(_, offset, size)| offset + size);
        let (mut payload, mut strings) = (self.data.target.bytes(), Vec::new());
        for (declaration, offset, size) in layout {
            let name = declaration.rsplit(' ').next().unwrap().split('[').next().unwrap();
            let value = values.extract_if(.., |it| it.0 == name).next().map_or("0", |it| it.1);
            let number = || match value.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
                None => value.parse().unwrap(),
            };
            payload = payload.pad_to(offset);
            payload = match size {
                _ if declaration.starts_with("__data_loc") => {
                    let place = (value.len() + 1) << 16 | (end as usize + strings.len());
                    strings.extend(value.bytes().chain([0]));
                    payload.u32(place as u32)
                }
                1 => payload.raw(&[number() as u8]),
                2 => payload.u16(number() as u16),
                4 => payload.u32(number() as u32),
                8 => payload.u64(number()),
                _ => payload.text(value, size),
            };
        }
        assert!(values.is_empty(), "{event} has no {values:?}");
        self.hit_with(index, payload.raw(&strings).data)
    }

    /// A hit of the tracepoint with this index.
    pub fn hit_with(&mut self, index: usize, mut payload: Vec<u8>) -> &mut Self {
        payload.resize((payload.len() + 4).next_multiple_of(8) - 4, 0);
        let raw = self.data.target.bytes().u32(payload.len() as u32).raw(&payload);
        self.sample(2 + index as u64, 1, &raw.data)
    }

    /// A sample of `cpu-clock`.
    pub fn tick(&mut self) -> &mut Self {
        self.tick_of(0)
    }

    /// A sample of the event with this index.
    pub fn tick_of(&mut self, event: usize) -> &mut Self {
        self.sample(1 + event as u64, PERIOD, &[])
    }

    /// A record that is no sample.
    pub fn notice(&mut self, kind: u32, misc: u16, words: &[u32]) -> &mut Self {
        let body = words.iter().fold(self.data.target.bytes(), |body, &word| body.u32(word));
        let body = body.u32(self.pid).u32(self.tid).u64(self.data.time).u32(self.cpu).u32(0).u64(1);
        self.data.push(kind, misc, body);
        self
    }

    fn sample(&mut self, id: u64, period: u64, raw: &[u8]) -> &mut Self {
        const SAMPLE: u32 = 9;
        let body = self.data.target.bytes().u64s(&[id, self.stack[0]]).u32(self.pid).u32(self.tid);
        let body = body.u64(self.data.time).u32(self.cpu).u32(0).u64(period);
        let body = body.u64s(&[1 + self.stack.len() as u64, marker::KERNEL]).u64s(&self.stack);
        self.data.push(SAMPLE, mode::KERNEL, body.raw(raw));
        self
    }
}
