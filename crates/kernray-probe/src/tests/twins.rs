//! The two probes behind one interface, in a world whose CPU, task and clocks a test sets.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::{Image, Kernel, Meter, Probe, Sample, Sampling, Span, Unit};

/// The settings here and in `twin.c` agree.
#[repr(C)]
pub struct World {
    pub cpu: AtomicUsize,
    pub task: AtomicUsize,
    pub now: AtomicUsize,
    pub clock_hz: AtomicUsize,
    pub meter: AtomicUsize,
    /// What each reading of the meter adds to it.
    pub meter_step: AtomicUsize,
    pub announces: AtomicUsize,
}

// SAFETY: it is all integers.
pub static WORLD: World = unsafe { std::mem::zeroed() };

thread_local!(static CURRENT: Cell<Option<&'static TestProbe>> = const { Cell::new(None) });

pub type TestProbe = Probe<World, 2, 256, 16>;

impl Kernel for World {
    const DEPTH: usize = 16;
    const METER: Meter = Meter::new(read_meter, 40, Unit::Cycles);

    fn cpu() -> usize {
        WORLD.cpu.load(Relaxed)
    }
    fn task() -> usize {
        WORLD.task.load(Relaxed)
    }
    fn space() -> usize {
        Self::task() / 2
    }
    fn now() -> u64 {
        WORLD.now.load(Relaxed) as u64
    }
    fn clock_hz() -> u64 {
        WORLD.clock_hz.load(Relaxed) as u64
    }
    fn meter_hz() -> u64 {
        3_000_000_000
    }
    fn build_id() -> &'static [u8] {
        b"the build that ran"
    }
    fn announce() {
        if WORLD.announces.load(Relaxed) != 0 {
            CURRENT.get().unwrap().name_task(1, 0, "init");
        }
    }
}

fn read_meter() -> u64 {
    let step = WORLD.meter_step.load(Relaxed);
    WORLD.meter.fetch_add(step, Relaxed).wrapping_add(step) as u64
}

/// There is one world, and one copy of the C library.
pub fn alone() -> MutexGuard<'static, ()> {
    static ALONE: Mutex<()> = Mutex::new(());
    ALONE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each makes a probe that has never run, in a world that is back at its start.
pub const TWINS: [fn() -> Box<dyn Twin>; 2] = [|| Box::new(Rust::new()), || Box::new(C::new())];

fn reset_world() {
    let World { cpu, task, now, clock_hz, meter, meter_step, announces } = &WORLD;
    for word in [cpu, task, now, clock_hz, meter, meter_step, announces] {
        word.store(0, Relaxed);
    }
}

/// `struct kernray_sample`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RawSample {
    pub address: usize,
    pub frame_pointer: usize,
    pub link: usize,
    pub stack: [usize; 2],
    pub copy: bool,
    /// User, idle, interrupts off.
    pub flags: [bool; 3],
}

#[derive(Clone, Debug)]
pub struct AnImage {
    /// 0 kernel, 1 module, 2 program.
    pub kind: u32,
    pub name: &'static CStr,
    pub start: usize,
    pub size: usize,
    pub shift: Option<isize>,
    pub build_id: Vec<u8>,
}

/// Ends a span.
pub type Ender = Box<dyn FnOnce()>;

pub trait Twin {
    /// With the sampling at this index in `twin.c`.
    fn start(&self, choice: usize);
    fn stop(&self);
    /// The stack must be readable.
    unsafe fn sample(&self, sample: &RawSample);
    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> usize) -> bool;
    fn begin(&self, name: &'static CStr) -> Ender;
    fn count_call(&self, function: usize, caller: usize);
    fn announce(&self, image: &AnImage, is_loaded: bool) -> bool;
    fn name_task(&self, task: usize, process: usize, name: &CStr) -> bool;
}

pub struct Rust(pub &'static TestProbe);

impl Rust {
    pub fn new() -> Self {
        reset_world();
        let probe = Box::leak(Box::new(Probe::new()));
        CURRENT.set(Some(probe));
        Self(probe)
    }
}

impl Twin for Rust {
    fn start(&self, choice: usize) {
        let timers = [Sampling::timer(997), Sampling::timer(100).non_maskable()];
        self.0.start([Sampling::NONE, Sampling::INTERRUPTS, timers[0], timers[1]][choice]);
    }

    fn stop(&self) {
        self.0.stop();
    }

    unsafe fn sample(&self, raw: &RawSample) {
        let RawSample { address, frame_pointer, link, stack: [start, end], copy, flags } = *raw;
        let sample = Sample::at(address).user(flags[0]).idle(flags[1]).interrupts_off(flags[2]);
        // SAFETY: the caller's promise.
        self.0.sample(unsafe {
            match (copy, start | end) {
                (true, _) => sample.copy(frame_pointer, link, start..end),
                (false, 0) => sample,
                (false, _) => sample.walk(frame_pointer, start..end),
            }
        });
    }

    fn drain(&self, mut sink: &mut dyn FnMut(&[u8]) -> usize) -> bool {
        self.0.drain(&mut sink)
    }

    fn begin(&self, name: &'static CStr) -> Ender {
        let span: Span<'static, World, 256> = self.0.span(name.to_str().unwrap());
        Box::new(|| drop(span))
    }

    fn count_call(&self, function: usize, caller: usize) {
        self.0.count_call(function, caller);
    }

    fn announce(&self, it: &AnImage, is_loaded: bool) -> bool {
        let (name, addresses) = (it.name.to_str().unwrap(), it.start..it.start + it.size);
        let image = match it.kind {
            0 => Image::kernel(name, addresses),
            1 => Image::module(name, addresses),
            _ => Image::program(name, addresses, 7),
        };
        let image = it.shift.map_or(image, |shift| image.shift(shift)).build_id(&it.build_id);
        if is_loaded { self.0.loaded(&image) } else { self.0.unloaded(&image) }
    }

    fn name_task(&self, task: usize, process: usize, name: &CStr) -> bool {
        self.0.name_task(task, process, name.to_str().unwrap())
    }
}

/// Calls a function of the C library, with the types of the arguments and the result given.
macro_rules! call {
    ($c:expr, $name:ident($($argument:expr),*) $(-> $result:ty)?) => {{
        #[allow(unused_unsafe)]
        // SAFETY: the types are those in `kernray.h`, and the pointers are to live values.
        unsafe {
            let function: extern "C" fn($($crate::tests::twins::inferred!($argument)),*) $(-> $result)? =
                $c.function(stringify!($name));
            function($($argument),*)
        }
    }};
}
macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}
pub(super) use {call, inferred};

/// The library, loaded afresh.
pub struct C {
    library: *mut c_void,
    /// Looked up ahead, since they are called from a signal or stepped through.
    record: extern "C" fn(&RawSample),
    end: extern "C" fn(*mut [u64; 5]),
    drain: extern "C" fn(*const (), *mut c_void) -> bool,
    count_call: extern "C" fn(usize, usize),
}

impl C {
    pub fn new() -> Self {
        static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/twin.c");
            let folder = tempfile::tempdir().unwrap();
            let mut cc = Command::new("cc");
            cc.args([
                "-O1",
                "-shared",
                "-fPIC",
                "-Wl,-Bsymbolic",
                "-Wall",
                "-Wextra",
                "-Werror",
                source,
            ]);
            assert!(cc.current_dir(&folder).status().unwrap().success());
            std::fs::read(folder.path().join("a.out")).unwrap()
        });
        reset_world();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &*LIBRARY).unwrap();
        let path = CString::new(file.path().to_str().unwrap()).unwrap();
        // SAFETY: the library has no constructor, and these are its symbols' types.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            *symbol::<*mut &World>(library, "world") = &WORLD;
            Self {
                library,
                record: symbol(library, "kernray_record"),
                end: symbol(library, "kernray_span_end"),
                drain: symbol(library, "kernray_drain"),
                count_call: symbol(library, "kernray_count_call"),
            }
        }
    }

    /// `T` is a pointer of the symbol's type.
    pub unsafe fn function<T>(&self, name: &str) -> T {
        // SAFETY: the caller's promise.
        unsafe { symbol(self.library, name) }
    }
}

unsafe fn symbol<T>(library: *mut c_void, name: &str) -> T {
    // SAFETY: the library is open, and the caller knows the type.
    unsafe {
        let address = libc::dlsym(library, CString::new(name).unwrap().as_ptr());
        assert_ne!(address, null_mut(), "{name}");
        std::mem::transmute_copy(&address)
    }
}

impl Drop for C {
    fn drop(&mut self) {
        // SAFETY: nothing of the library's is used after this.
        unsafe { libc::dlclose(self.library) };
    }
}

impl Twin for C {
    fn start(&self, choice: usize) {
        call!(self, start(choice));
    }

    fn stop(&self) {
        call!(self, kernray_stop());
    }

    unsafe fn sample(&self, sample: &RawSample) {
        (self.record)(sample);
    }

    fn drain(&self, mut sink: &mut dyn FnMut(&[u8]) -> usize) -> bool {
        type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> usize;
        extern "C" fn write(sink: *mut c_void, bytes: *const u8, count: usize) -> usize {
            // SAFETY: these are the context from below, and the probe's buffer.
            unsafe { (*sink.cast::<Sink>())(std::slice::from_raw_parts(bytes, count)) }
        }
        (self.drain)(write as *const (), (&raw mut sink).cast())
    }

    fn begin(&self, name: &'static CStr) -> Ender {
        let (mut span, end) = ([0u64; 5], self.end);
        call!(self, kernray_span_begin(&raw mut span, name.as_ptr()));
        Box::new(move || end(&raw mut span))
    }

    fn count_call(&self, function: usize, caller: usize) {
        (self.count_call)(function, caller);
    }

    fn announce(&self, it: &AnImage, is_loaded: bool) -> bool {
        #[repr(C)]
        struct RawImage(u32, *const c_char, [usize; 3], bool, isize, *const u8, usize);
        let addresses = [it.start, it.start + it.size, if it.kind == 2 { 7 } else { 0 }];
        let id = if it.build_id.is_empty() { null() } else { it.build_id.as_ptr() };
        let (has_shift, shift) = (it.shift.is_some(), it.shift.unwrap_or(0));
        let image =
            RawImage(it.kind, it.name.as_ptr(), addresses, has_shift, shift, id, it.build_id.len());
        match is_loaded {
            true => call!(self, kernray_loaded(&raw const image) -> bool),
            false => call!(self, kernray_unloaded(&raw const image) -> bool),
        }
    }

    fn name_task(&self, task: usize, process: usize, name: &CStr) -> bool {
        call!(self, kernray_name_task(task, process, name.as_ptr()) -> bool)
    }
}
