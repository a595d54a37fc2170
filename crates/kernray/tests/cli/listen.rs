//! `listen`, with the test itself as the target on every kind of line.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};

use crate::support::wire::{Header, ImageKind, Load};
use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(120);

/// A running `listen`. The kernel's text shows how far it has come.
struct Listener {
    child: Child,
    /// Of both standard output and standard error.
    lines: Receiver<String>,
    seen: String,
}

impl Listener {
    fn start(lab: &Lab, arguments: &str) -> Self {
        let mut command = lab.kernray(&format!("listen --symbols-from kernel.elf {arguments}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let outputs: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for output in outputs {
            let (lines, sender) = (BufReader::new(output).lines(), sender.clone());
            thread::spawn(move || lines.map_while(Result::ok).try_for_each(|it| sender.send(it)));
        }
        let mut listener = Self { child, lines, seen: String::new() };
        listener.expect("kernray: ");
        listener
    }

    #[track_caller]
    fn expect(&mut self, words: &str) {
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|_| panic!("no {words:?} after:\n{}", self.seen));
            self.seen += &format!("{line}\n");
            if line.contains(words) {
                return;
            }
        }
    }

    fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    fn finish(mut self, summary: &str) {
        self.expect(summary);
        assert!(self.child.wait().unwrap().success(), "{}", self.seen);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// One boot with three samples, the last of which the kernel prints into.
fn boot() -> Vec<u8> {
    let mut stream = Kray::new(probe_header());
    let mut bytes = std::mem::take(&mut stream.samples(3, kernel_at(WORK), &[KMAIN]).bytes);
    let inside = bytes.len() - 6;
    bytes.splice(inside..inside, *b"booting\r\n");
    [&bytes, "schön\n".as_bytes()].concat()
}

fn lab() -> Lab {
    Lab::empty().with("kernel.elf", hobby_kernel().build_id(BUILD).file())
}

#[test]
fn a_file_gives_its_text_and_a_recording_that_outlives_the_kernel() {
    let lab = lab().with("log", boot()).with("profile.kray", "earlier");
    let outcome = lab.run("listen log --symbols-from kernel.elf");
    assert_line(&outcome.stderr, &["wrote 3 samples", "`kernray report profile.kray`"]);
    assert_eq!(outcome.success(), "booting\r\nschön\n");
    lab.write("kernel.elf", "overwritten");
    assert_eq!(lab.report("").by("dso,sym"), ["kernel.elf work: 3"]);
    assert_eq!(lab.report("").notes().count(), 0);
    assert_eq!(fs::read(lab.path("profile.kray.old")).unwrap(), b"earlier");
}

#[test]
fn sockets_and_a_fifo_end_with_their_target() {
    let lab = lab();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(lab.path("socket")).unwrap();
    Outcome::of(&mut lab.command("mkfifo", "fifo")).success();
    type Open<'a> = &'a dyn Fn() -> Box<dyn Write>;
    let lines: [(&str, Open); 3] = [
        (&tcp.local_addr().unwrap().to_string(), &|| Box::new(tcp.accept().unwrap().0)),
        ("socket", &|| Box::new(unix.accept().unwrap().0)),
        ("fifo", &|| Box::new(File::create(lab.path("fifo")).unwrap())),
    ];
    for (source, open) in lines {
        let listener = Listener::start(&lab, source);
        open().write_all(&boot()).unwrap();
        listener.finish("wrote 3 samples");
        assert_eq!(lab.report("").names(), ["work: 3"]);
    }
}

#[test]
fn a_serial_port_is_made_raw_at_its_speed() {
    let (lab, master) = (lab(), pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
    let port = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let mut listener = Listener::start(&lab, &format!("{port} --baud 921600"));
    assert_eq!(rustix::termios::tcgetattr(&master).unwrap().input_speed(), 921_600);
    let mut master = File::from(master);
    // As a terminal's input, these would end it, erase it and stop it.
    master.write_all(&[b"\x04\x15\x13", &boot()[..]].concat()).unwrap();
    listener.expect("schön");
    drop(master);
    listener.finish("wrote 3 samples");
}

#[test]
fn no_signal_loses_a_sample() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let lab = lab();
        let socket = UnixListener::bind(lab.path("socket")).unwrap();
        let mut listener = Listener::start(&lab, "socket");
        let mut target = socket.accept().unwrap().0;
        target.write_all(&[&boot()[..], &[wire::START, 0x81]].concat()).unwrap();
        listener.expect("schön");
        listener.signal(signal);
        assert_eq!(listener.child.wait().unwrap().success(), signal != Signal::KILL);
        let report = lab.report("");
        assert_eq!((report.names(), report.warnings().len()), (vec!["work: 3".into()], 0));
    }
}

#[test]
fn joining_late_noise_and_a_reboot_are_survived_and_told() {
    let mut stream = Kray::new(probe_header());
    stream.samples(4, kernel_at(WORK), &[]);
    stream.frame(|out| Header { serial: 1, ..probe_header() }.encode(out));
    let spoilt = stream.bytes.len() + 3;
    stream.samples(3, kernel_at(WORK), &[]).bytes[spoilt] ^= 1;
    let lab = lab().with("log", [&stream.bytes[9..], &boot()].concat());
    let outcome = lab.run("listen log --symbols-from kernel.elf");
    for words in ["has rebooted", "lost 1 sample", "1 bad frame", "wrote 9 samples"] {
        assert_line(&outcome.stderr, &[words]);
    }
    assert_eq!(outcome.stdout, "booting\r\nschön\n");
    let report = lab.report("");
    assert_eq!(report.names(), ["work: 9"]);
    for code in ["joined-late", "rebooted", "damaged", "lost-samples"] {
        report.note(code);
    }
}

#[test]
fn following_a_file_through_a_rebuild_names_each_boot_by_its_own_kernel() {
    let lab = Lab::empty().with("kernel.elf", hobby_kernel().file());
    let mut listener = Listener::start(&lab, "log --follow");
    let mut stream = Kray::new(Header { build_id: &[], ..probe_header() });
    let log = [&stream.samples(2, kernel_at(WORK), &[]).bytes[..], b"done\n"].concat();
    for functions in [["kmain", "faster"], ["kmain", "never_run"]] {
        lab.write("next", &log);
        fs::rename(lab.path("next"), lab.path("log")).unwrap();
        listener.expect("done");
        lab.write("kernel.elf", program_at(X86_64, KERNEL_TEXT, &functions).file());
    }
    listener.signal(Signal::INT);
    listener.finish("wrote 4 samples");
    assert_eq!(lab.report("").by("dso,sym"), ["kernel.elf faster: 2", "kernel.elf work: 2"]);
}

#[test]
fn the_images_that_a_target_loads_are_saved() {
    const PLACE: u64 = 0x90_0000;
    let mut stream = Kray::new(probe_header());
    stream.load(Load { shift: Some(PLACE), ..load_of(ImageKind::Module, "net", PLACE) });
    stream.samples(2, kernel_at(PLACE + 4), &[WORK]).samples(1, user_at(5, in_function(0)), &[]);
    let lab = lab().with("log", stream.bytes).with("ping", program(&["ping"]).file());
    lab.write("out/net.so", program_at(X86_64, 0, &["receive"]).file());
    lab.output("listen log --symbols-from ping --symbols-from out --symbols-from kernel.elf");
    for file in ["ping", "out/net.so", "kernel.elf"] {
        fs::remove_file(lab.path(file)).unwrap();
    }
    let expected = ["kernel;work;receive 2", "space-5;ping 1"];
    assert_eq!(lab.stacks(""), expected);
    lab.output("bundle -o packed");
    fs::remove_dir_all(lab.path("home/.debug")).unwrap();
    assert_eq!(lab.stacks("packed"), expected);
}

#[test]
fn lines_of_text_are_samples_too() {
    let lab = lab().with("log", "KRAY 0 100110\nKRAY 0 100110");
    let mut command = lab.kernray("listen - --symbols-from kernel.elf");
    Outcome::of(command.stdin(File::open(lab.path("log")).unwrap())).success();
    assert_eq!(lab.report("").names(), ["work: 2"]);
}

#[test]
fn a_stale_kernel_is_pointed_out_at_once() {
    let lab =
        lab().with("log", boot()).with("new.elf", hobby_kernel().build_id(OTHER_BUILD).file());
    let outcome = lab.run("listen log --symbols-from new.elf");
    assert_line(&outcome.stderr, &["new.elf", &hex(&BUILD), &hex(&OTHER_BUILD)]);
    assert_eq!(lab.report("").unnamed(), 3);
}

#[test]
fn what_goes_wrong_is_explained_and_the_earlier_recording_stays() {
    let lab = lab().with("profile.kray", "earlier").with("text", "hello\n").with("empty", "");
    lab.write("junk", [0x9e, 0xf8, 0x80, 0xe6].repeat(50));
    drop(UnixListener::bind(lab.path("stale")).unwrap());
    for (arguments, status, words) in [
        ("missing", 2, "--follow"),
        ("text --baud 9600", 2, "no serial port"),
        ("profile.kray", 2, "the input itself"),
        ("stale", 1, "start the target first"),
        ("text", 1, "drains its probe"),
        ("junk", 1, "no stream"),
        ("empty --follow --duration 0.1", 1, "nothing came"),
    ] {
        let outcome = lab.run(&format!("listen {arguments}"));
        assert_eq!(outcome.status, Some(status), "{arguments}");
        assert_line(&outcome.stderr, &[words]);
    }
    assert_eq!(fs::read(lab.path("profile.kray")).unwrap(), b"earlier");
}

#[test]
fn a_target_that_sends_only_its_header_displaces_no_recording() {
    let lab = lab().with("log", Kray::new(probe_header()).bytes);
    let lab = lab.with("profile.kray", "earlier").with("profile.kray.old", "earliest");
    assert_line(&lab.run("listen log").stderr, &["only its header"]);
    assert_eq!(fs::read(lab.path("profile.kray")).unwrap(), b"earlier");
    assert_eq!(fs::read(lab.path("profile.kray.old")).unwrap(), b"earliest");
}

fn chatter() -> String {
    "some text on the console\nKRAY 0 100110\n".repeat(10_000)
}

#[test]
fn a_stalled_reader_of_the_text_stops_neither_the_saving_nor_the_ending() {
    for options in ["", "--duration 0.5"] {
        let (lab, (_unread, pipe)) = (lab().with("log", chatter()), full_pipe());
        let mut command = lab.kernray(&format!("listen log {options}"));
        let mut child = command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
        if options.is_empty() {
            let report = || lab.run("report --stdio").stdout;
            wait_for("every sample", || report().contains("10,000 samples").then_some(()));
            kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        }
        let status = wait_for("the end", || child.try_wait().unwrap()).code();
        // On a busy machine, the time may be up before the first sample is read.
        let has_saved = lab.run("report --stdio").status == Some(0);
        assert_eq!(status, Some(if has_saved { 0 } else { 1 }));
    }
}

#[test]
fn a_late_reader_gets_all_of_the_text() {
    let lab = lab().with("log", chatter());
    let child = lab.kernray("listen log").stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let is_saved =
        || fs::read(lab.path("profile.kray")).is_ok_and(|it| it.len() >= chatter().len());
    wait_for("the recording", || is_saved().then_some(()));
    assert!(child.unwrap().wait_with_output().unwrap().stdout == chatter().as_bytes());
}

#[test]
fn a_limit_on_file_sizes_is_reported_and_the_first_samples_remain() {
    let lab = lab().with("log", chatter());
    let limited = |arguments| {
        let script = format!("ulimit -f 8; exec $0 {arguments}");
        Outcome::of(lab.command("sh", "-c").args([&script, env!("CARGO_BIN_EXE_kernray")]))
    };
    for arguments in ["listen log", "script log > text"] {
        let outcome = limited(arguments);
        assert_eq!(outcome.status, Some(1), "{arguments}");
        assert_line(&outcome.stderr, &["cannot write", "File too large"]);
    }
    assert!(lab.report("").samples() > 100);
}
