//! Runs the program as a user does, on inputs that are built here so that the answers are known.

// A helper fails its test just as the test itself does.
#![allow(clippy::unwrap_used)]

mod browser;
#[cfg(target_os = "linux")]
mod browser_pages;
mod bundles;
mod caches;
mod command_line;
mod damage;
mod diff;
#[cfg(target_os = "linux")]
mod every_view;
mod exact;
mod example;
mod exports;
mod fixes;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod generated;
mod guests;
mod history;
#[cfg(target_os = "linux")]
mod installing;
mod intervals;
mod kept;
mod kernel_images;
mod kvm;
#[cfg(target_os = "linux")]
mod limits;
mod linker_maps;
#[cfg(unix)]
mod listen;
mod lists;
mod logs;
#[cfg(unix)]
mod manual;
mod maps;
mod modules;
mod naming;
#[cfg(unix)]
mod pager;
#[cfg(target_os = "linux")]
mod paths;
mod peers;
#[cfg(target_os = "linux")]
mod perf_habits;
mod places;
mod plugin;
mod probe;
mod programs;
mod reading;
#[cfg(target_os = "linux")]
mod record;
mod saved_symbols;
#[cfg(target_os = "linux")]
mod shrinking;
mod simpleperf;
mod source;
mod spans;
mod streams;
mod support;
mod targets;
#[cfg(target_os = "linux")]
mod top;
mod tracepoints;
mod uefi;
mod views;
mod vm;
mod web;
mod wrong_symbols;
