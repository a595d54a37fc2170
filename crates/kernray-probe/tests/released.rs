//! The released interface, as a kernel uses it. Add to this file; never change what it holds.
//!
//! The triggers of other processors are held in the same way by `guests/probe/src/released.rs`.

use std::ops::Range;
use std::process::Command;

use kernray_probe::sink::{Pl011, Uart16550, VirtioConsole, VirtioMemory};
use kernray_probe::{
    Callers, Event, Function, Image, Kernel, Meter, Probe, Profile, Sample, Sampling, Sink, Span,
    Symtab, Unavailable, Unit,
};

struct Bare;

impl Kernel for Bare {}

type Usual = Probe<Bare>;
type Counting = Probe<Bare, 2, 64, 16>;
type Addresses = Range<usize>;
type Text = &'static str;
type Found = Option<Function<'static>>;

/// Each item must still have its type.
macro_rules! released {
    ($($item:expr => $type:ty;)*) => {
        $(const _: $type = $item;)*
    };
}

released! {
    Bare::DEPTH => usize;
    Bare::METER => Meter;
    [Bare::cpu, Bare::task, Bare::space] => [fn() -> usize; 3];
    [Bare::now, Bare::clock_hz, Bare::meter_hz] => [fn() -> u64; 3];
    Bare::build_id => fn() -> &'static [u8];
    Bare::announce => fn();

    Probe::new => fn() -> Probe<Bare, 1, 4096, 0>;
    Usual::start => fn(&Usual, Sampling);
    Usual::stop => fn(&Usual);
    Usual::sample => fn(&Usual, Sample);
    Usual::drain => fn(&Usual, &mut (dyn Sink + 'static)) -> bool;
    Usual::span => fn(&'static Usual, Text) -> Span<'static, Bare, 4096>;
    Usual::loaded => fn(&Usual, &Image) -> bool;
    Usual::unloaded => fn(&Usual, &Image) -> bool;
    Usual::name_task => fn(&Usual, usize, usize, &str) -> bool;
    Usual::tally => fn(&Usual, &mut Profile<256>);
    Counting::count_call => fn(&Counting, usize, usize);

    [Sampling::NONE, Sampling::INTERRUPTS, Sampling::timer(1).non_maskable()] => [Sampling; 3];
    Sampling::counter(Event::Raw(1), 1) => Sampling;
    [Event::Cycles, Event::Instructions, Event::CacheMisses, Event::BranchMisses] => [Event; 4];
    [Unavailable::NoCounters, Unavailable::NoSuchEvent, Unavailable::InUse] => [Unavailable; 3];
    Unavailable::PeriodTooShort => Unavailable;
    &Unavailable::InUse => &dyn core::error::Error;

    Sample::at(0).user(true).idle(true).interrupts_off(true) => Sample;
    Sample::walk => unsafe fn(Sample, usize, Addresses) -> Sample;
    Sample::copy => unsafe fn(Sample, usize, usize, Addresses) -> Sample;
    Callers::new => unsafe fn(usize, Addresses) -> Callers;
    Callers::next => fn(&mut Callers) -> Option<usize>;

    [Image::kernel, Image::module] => [fn(Text, Addresses) -> Image<'static>; 2];
    Image::program => fn(Text, Addresses, usize) -> Image<'static>;
    Image::shift => fn(Image<'static>, isize) -> Image<'static>;
    Image::build_id => fn(Image<'static>, &'static [u8]) -> Image<'static>;

    [Meter::CYCLES, Meter::new(|| 0, 32, Unit::Events)] => [Meter; 2];
    Meter::read => fn(&Meter) -> u64;
    [Unit::Ticks, Unit::Cycles, Unit::Instructions] => [Unit; 3];

    Symtab::new => fn(&'static [u8]) -> Option<Symtab<'static>>;
    Symtab::default => fn() -> Symtab<'static>;
    Symtab::shift => fn(Symtab<'static>, isize) -> Symtab<'static>;
    [Symtab::function_at, Symtab::caller_at] => [fn(&Symtab<'static>, usize) -> Found; 2];
    |it| (it.name, it.start, it.offset) => fn(Function<'static>) -> (Text, usize, usize);
    Function::to_string => fn(&Function<'static>) -> String;
    Profile::new => fn(Symtab<'static>) -> Profile<'static>;
    Profile::to_string => fn(&Profile<'static>) -> String;

    Pl011::new => unsafe fn(usize) -> Pl011;
    Pl011::write => fn(&mut Pl011, &[u8]) -> usize;
    Uart16550::mmio => unsafe fn(usize, usize) -> Uart16550;
    Uart16550::with_fifo => fn(Uart16550) -> Uart16550;
    Uart16550::flush => fn(&mut Uart16550) -> bool;
    VirtioMemory::new() => VirtioMemory;
    VirtioConsole::mmio => unsafe fn(usize, *mut VirtioMemory, u64) -> Option<VirtioConsole>;
    VirtioConsole::flush => fn(&mut VirtioConsole) -> bool;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use kernray_probe::sink::Debugcon;
    use kernray_probe::x86::{Counter, TimerNmi};

    use super::*;

    released! {
        Uart16550::port => unsafe fn(u16) -> Uart16550;
        Debugcon::new => unsafe fn() -> Debugcon;
        VirtioConsole::pci => unsafe fn(*mut VirtioMemory, u64) -> Option<VirtioConsole>;
        TimerNmi::new(199, 0) => TimerNmi;
        TimerNmi::start => unsafe fn(&TimerNmi) -> Sampling;
        TimerNmi::stop => unsafe fn(&TimerNmi);
        TimerNmi::join => unsafe fn(usize) -> bool;
        TimerNmi::relay => fn();
        Counter::sampling => fn(Event, u32) -> Counter;
        Counter::counting => fn(Event) -> Counter;
        Counter::counting(Event::Cycles).take_over() => Counter;
        Counter::start => unsafe fn(&Counter, usize) -> Result<Sampling, Unavailable>;
        Counter::acknowledge => fn(&Counter) -> bool;
        Counter::read => fn(&Counter) -> u64;
        Counter::stop => fn(&Counter);
    }
}

#[test]
fn the_header_still_has_what_was_released() {
    compile_released_c("cc", &[]);
}

#[test]
#[ignore = "needs clang"]
fn the_header_still_has_the_triggers_of_other_processors() {
    for target in ["--target=thumbv7m-none-eabi", "--target=riscv64-none-elf"] {
        compile_released_c("clang", &[target, "-ffreestanding"]);
    }
}

fn compile_released_c(compiler: &str, options: &[&str]) {
    for compiled_out in [None, Some("-DKERNRAY_OFF")] {
        let mut compiler = Command::new(compiler);
        compiler.args(options);
        compiler.args(["-fsyntax-only", "-Werror", "-Iinclude", "tests/released.c"]);
        assert!(compiler.args(compiled_out).status().is_ok_and(|it| it.success()), "{compiler:?}");
    }
}
