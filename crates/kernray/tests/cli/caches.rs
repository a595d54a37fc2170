//! Symbols by build id: the cache that perf shares, and debuginfod.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::*;

fn app() -> Vec<u8> {
    program(&["main"]).build_id(BUILD).file()
}

fn lab() -> Lab {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/opt/app").build_id(HOST, mode::USER, "/opt/app", BUILD);
    Lab::new(data.sample(in_user(in_function(0)))).with("build/app", app())
}

#[test]
fn adding_listing_and_removing() {
    let lab = lab();
    lab.output("buildid-cache --add build/app");
    fs::remove_file(lab.path("build/app")).unwrap();
    assert_line(&lab.output("buildid-cache --list"), &[&hex(&BUILD), "build/app"]);
    assert_eq!(lab.report("").names(), ["main: 1"]);

    lab.output(&format!("buildid-cache --remove {}", hex(&BUILD)));
    assert_eq!(lab.output("buildid-cache --list"), "");
    assert_eq!(lab.report("").names(), ["(no-symbols): 1"]);
}

#[test]
fn purging_takes_every_build_of_a_path_or_all() {
    let lab = lab().with("other", program(&["main"]).build_id([7; 20]).file());
    lab.output("buildid-cache --add build/app,other");
    lab.write("build/app", program(&["main"]).build_id(OTHER_BUILD).file());
    lab.output("buildid-cache --add build/app");
    let left = lab.output("buildid-cache --purge build/app --list");
    assert!(left.lines().count() == 1 && left.contains("other"), "{left}");
    assert_eq!(lab.output("buildid-cache --purge-all --list"), "");
    assert_eq!(lab.path("home/.debug").read_dir().unwrap().count(), 1);
}

#[test]
fn a_damaged_copy_is_replaced() {
    let lab = lab();
    let id = hex(&BUILD);
    for damaged in [vec![0; app().len()], vec![0; 2 * app().len()], app()[..100].into()] {
        lab.output("buildid-cache --add build/app");
        lab.write(&format!("home/.debug/.build-id/{}/{}/elf", &id[..2], &id[2..]), damaged);
        assert_eq!(lab.report("").unnamed(), 1);
        lab.output("buildid-cache --add build/app");
        assert_eq!(lab.report("").names(), ["main: 1"]);
    }
}

#[test]
fn a_file_without_a_build_id_is_refused() {
    let outcome = lab().with("bare", program(&["main"]).file()).run("buildid-cache --add bare");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["bare", "no build id", "--symbols-from"]);
}

#[test]
#[ignore = "needs perf"]
fn perf_and_kernray_read_what_the_other_added() {
    let lab = Lab::empty().with("workload.c", include_str!("workload.c"));
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run("cc", "-O1 -fno-inline -Wl,--build-id -o workload workload.c");
    run("perf", "record -e cpu-clock --no-buildid-cache -o perf.data ./workload");
    fs::rename(lab.path("workload"), lab.path("moved")).unwrap();
    let names_it = |report: String| report.contains("heavy");
    assert!(
        !names_it(run("perf", "report --stdio -i perf.data")) && !names_it(lab.output("report"))
    );

    lab.output("buildid-cache --add moved");
    assert!(names_it(run("perf", "report --stdio -i perf.data")));
    assert_line(&run("perf", "buildid-cache --list"), &["moved"]);
    lab.output("buildid-cache --remove moved");
    assert!(!names_it(run("perf", "report --stdio -i perf.data")));

    run("perf", "buildid-cache --add moved");
    assert!(names_it(lab.output("report")));
}

/// Debian's server listens on every interface, so it gets a network with nothing but loopback.
struct Server(Child);

impl Server {
    const URL: &str = "http://127.0.0.1:8002";

    fn start(lab: &Lab, folder: &str) -> Self {
        let script =
            format!("ip link set lo up && echo && exec debuginfod -d :memory: -F {folder}");
        let mut command = lab.command("unshare", "--map-root-user --net sh -c");
        let mut child =
            command.arg(script).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("its network is up");
        Self(child)
    }

    /// The names that a report finds inside the server's network.
    fn names(&self, lab: &Lab, urls: &str) -> Vec<String> {
        let enter = format!("--target {} --user --net --preserve-credentials", self.0.id());
        let mut command = lab.command("nsenter", &enter);
        command.args([env!("CARGO_BIN_EXE_kernray"), "report", "--format", "json"]);
        Report::parse(&Outcome::of(command.env("DEBUGINFOD_URLS", urls)).success()).names()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs debuginfod"]
fn debuginfod_is_asked_only_when_named_and_only_once() {
    let lab = lab();
    let server = Server::start(&lab, "build");
    assert_eq!(server.names(&lab, ""), ["(no-symbols): 1"]);
    assert!(!lab.path("home/.cache").exists());

    // Until the server has indexed the file it says "not found", and that is remembered.
    let is_fetched = |_| {
        std::thread::sleep(Duration::from_millis(100));
        fs::remove_dir_all(lab.path("home/.cache")).ok();
        server.names(&lab, Server::URL) == ["main: 1"]
    };
    assert!((0..600).any(is_fetched));

    // Nothing listens on this port in the server's network.
    assert_eq!(server.names(&lab, "http://127.0.0.1:8003"), ["main: 1"]);
}

#[test]
fn a_server_that_never_answers_costs_one_time_out() {
    let lab = lab();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let mut explain = lab.kernray("explain");
    explain.env("DEBUGINFOD_URLS", &url).env("DEBUGINFOD_TIMEOUT", "1");
    assert_line(&Outcome::of(&mut explain).success(), &[&url, "timeout"]);
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

fn with_served_app() -> Lab {
    lab().with(&format!("served files/buildid/{}/executable", hex(&BUILD)), app())
}

fn explain_with(lab: &Lab, variables: &[(&str, &str)]) -> String {
    Outcome::of(lab.kernray("explain").envs(variables.iter().copied())).success()
}

#[test]
#[cfg(unix)]
fn a_folder_can_be_a_server_unless_signatures_are_demanded_of_it() {
    let lab = with_served_app();
    let url = format!("file://{}/", lab.path("served%20files").display());
    let explained = explain_with(&lab, &[("DEBUGINFOD_URLS", &format!("ima:enforcing {url}"))]);
    assert_line(&explained, &["ima:enforcing", "debuginfod-find"]);
    assert!(!lab.path("home/.cache").exists(), "not even a miss may be left for other clients");

    let urls = format!("ima:enforcing file:///signed ima:ignore file:///missing {url}");
    let mut report = lab.kernray("report --format json");
    let report = Report::parse(&Outcome::of(report.env("DEBUGINFOD_URLS", urls)).success());
    assert_eq!(report.names(), ["main: 1"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs openssl"]
fn the_systems_certificates_are_trusted_and_no_others() {
    let lab = with_served_app();
    let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        Outcome::of(&mut lab.command("openssl", &format!("{certificate} {arguments}"))).success();
    }
    let serve = "s_server -WWW -accept 127.0.0.1:0 -cert ../server.pem -key ../key.pem";
    let mut serve = lab.command("openssl", serve);
    let _server = Running::start(&lab, "server", serve.current_dir(lab.path("served files")));
    let url = wait_for("the server", || {
        let said = fs::read_to_string(lab.path("server.out")).ok()?;
        Some(format!("https://{}", said.lines().find_map(|line| line.strip_prefix("ACCEPT "))?))
    });
    assert_line(&explain_with(&lab, &[("DEBUGINFOD_URLS", &url)]), &[&url, "certificate"]);
    explain_with(&lab, &[("DEBUGINFOD_URLS", &url), ("SSL_CERT_FILE", "ca.pem")]);
    let fetched = format!("home/.cache/debuginfod_client/{}/executable", hex(&BUILD));
    assert!(fs::read(lab.path(&fetched)).unwrap() == app());
}
