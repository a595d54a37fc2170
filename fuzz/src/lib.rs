//! What the fuzzers share. Each goes on from parsing to naming and drawing, as the program does,
//! since most mistakes show only where a parsed value is used.

pub mod guest;
#[cfg(target_arch = "x86_64")]
pub mod kvm;
pub mod recording;
pub mod symbols;
mod views;

use std::fs;
use std::path::PathBuf;

use rayon::ThreadPoolBuilder;
use rustix::process::{Resource, Rlimit, setrlimit};

/// Parts the files of one input. `seeds/make.sh` joins them with it.
const SEPARATOR: &[u8] = b"\n--next file--\n";
const MOST_FILES: usize = 4;
const MOST_MEMORY: u64 = 2 << 30;

pub fn start() {
    start_with(ThreadPoolBuilder::new().use_current_thread());
}

/// For code that waits for a thread which uses the pool, and so cannot be the pool's only worker.
pub fn start_outside_pool() {
    start_with(ThreadPoolBuilder::new());
}

fn start_with(pool: ThreadPoolBuilder) {
    // With one worker, an input always covers the same code.
    pool.num_threads(1).build_global().unwrap();
    // SAFETY: no handler is installed. Rust's own `main` does the same, and libFuzzer's does not.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // libFuzzer's own limit misses memory that is asked for and never touched.
    let most = Some(MOST_MEMORY);
    setrlimit(Resource::Data, Rlimit { current: most, maximum: most }).unwrap();
    // Without a stack of its own, libFuzzer's handler could not save an input that overflows ours.
    let spare = vec![0u8; 1 << 20].leak();
    let stack =
        libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: spare.len() };
    // SAFETY: that memory is never freed, and has no other use.
    unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
}

/// There is always one.
pub fn files(input: &[u8]) -> Vec<&[u8]> {
    let ends = memchr::memmem::find_iter(input, SEPARATOR).take(MOST_FILES - 1);
    let mut start = 0;
    let file = |end| &input[std::mem::replace(&mut start, end + SEPARATOR.len())..end];
    ends.chain([input.len()]).map(file).collect()
}

/// A path that is this process's own, and where nothing lies.
pub fn scratch(name: &str) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("kernray-fuzz-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::remove_file(folder.join(name)).ok();
    folder.join(name)
}

pub fn saved(name: &str, contents: &[u8]) -> PathBuf {
    let path = scratch(name);
    fs::write(&path, contents).unwrap();
    path
}
