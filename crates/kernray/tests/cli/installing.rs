//! The Debian package, `cargo install` and `cargo package`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::example;
use crate::support::*;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// With the caller's environment, which may say how to reach a registry.
fn command(program: &str, folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(folder);
    command
}

fn cargo(folder: impl AsRef<Path>, arguments: &str) -> Command {
    command(env!("CARGO"), folder, arguments)
}

/// A build may take any time, so there is no limit.
#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Puts a package's files under `root`, and returns the program.
fn unpack(lab: &Lab, package: &str) -> PathBuf {
    output(lab.command("dpkg-deb", "--extract").args([package.trim(), "root"]));
    lab.path("root/usr/bin/kernray")
}

fn assert_it_reports_and_samples(program: &Path) {
    let report = |lab: &Lab, options: &str| {
        let arguments = format!("report --format json {options}");
        Report::parse(&Outcome::of(&mut lab.command(program, &arguments)).success())
    };
    let recorded = report(&example::lab(), "example/perf.data --symbols-from example");
    assert_eq!(recorded.counts("sym")["crypto_sha3_update"], 435);

    for (method, unit) in [("gdb", "nanoseconds"), ("plugin", "instructions")] {
        let lab = Board::I386.lab("cfi");
        let vm = format!("vm --method {method} -- {}", Board::I386.qemu());
        Outcome::of(&mut lab.command(program, &vm)).success();
        let sampled = report(&lab, "");
        assert_eq!(sampled.json["events"][0]["unit"], unit);
        assert!(sampled.counts("sym").contains_key("spin"), "{method}: {:?}", sampled.names());
    }
}

/// The commands that `--help` lists, and those under them.
fn commands(lab: &Lab, parent: &str) -> Vec<String> {
    let help = lab.output(&format!("{parent} --help"));
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let entries = list.map_while(|line| line.strip_prefix("  "));
    let names = entries.filter_map(|entry| entry.split(' ').next());
    let paths =
        names.filter(|name| !["", "help"].contains(name)).map(|it| format!("{parent} {it}"));
    paths.flat_map(|path| [commands(lab, &path), vec![path]].concat()).collect()
}

fn assert_a_page_for_each_command(lab: &Lab) {
    let page = |command: &str| {
        let name = format!("kernray{}", command.replace(' ', "-"));
        output(lab.command("man", "--manpath root/usr/share/man").arg(name).env("MANWIDTH", "200"))
    };
    let commands = commands(lab, "");
    assert!(commands.contains(&" kvm report".into()), "{commands:?}");
    assert_line(&page(""), &["kernray-report(1)"]);
    for command in &commands {
        let (page, help) = (page(command), lab.output(&format!("{command} --help")));
        let words = help.split(|it: char| it != '-' && !it.is_ascii_alphanumeric());
        for option in words.filter(|word| word.starts_with("--")) {
            assert!(page.contains(option), "the page of{command} lacks {option}");
        }
    }
}

fn assert_each_shell_completes(lab: &Lab) {
    let shell = |program, script| output(lab.command(program, "-c").arg(script));
    let bash = "source root/usr/share/bash-completion/completions/kernray
        COMP_WORDS=(kernray vm --meth) COMP_CWORD=2; _kernray kernray --meth vm; echo $COMPREPLY";
    assert_eq!(shell("bash", bash), "--method\n");
    let fish = "source root/usr/share/fish/vendor_completions.d/kernray.fish
        function kernray; end; complete --do-complete 'kernray vm --meth'";
    assert!(shell("fish", fish).starts_with("--method\t"));
    // zsh completes only on a terminal, so this stops at finding the function and parsing it.
    let zsh = "fpath+=(root/usr/share/zsh/vendor-completions); autoload compinit; compinit -u -D
        autoload +X $_comps[kernray] && functions _kernray";
    assert_line(&shell("zsh", zsh), &["--method"]);
}

#[test]
#[ignore = "needs Debian's tools, man, zsh, fish, QEMU, clang and lld"]
fn the_debian_package_is_whole() {
    let lab = Lab::empty();
    let mut xtask = cargo(WORKSPACE, "xtask deb --program");
    xtask.args([env!("CARGO_BIN_EXE_kernray"), "--folder"]).arg(lab.path(""));
    let package = output(xtask.env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
    let control = output(lab.command("dpkg-deb", "--field").arg(package.trim()));
    assert_line(&control, &["Depends:", "libc6 (>= "]);

    assert_it_reports_and_samples(&unpack(&lab, &package));
    assert_a_page_for_each_command(&lab);
    assert_each_shell_completes(&lab);
    output(&mut lab.command("cc", "-fsyntax-only root/usr/include/kernray.h"));
    assert!(lab.path("root/usr/share/doc/kernray/docs/vm.md").exists());
    let licences = output(&mut lab.command("zcat", "root/usr/share/doc/kernray/library-licences"));
    assert_line(&licences, &["zstd-sys", "BSD-3-Clause"]);
    assert_line(&licences, &["Redistributions in binary form must reproduce"]);
}

/// `cargo install --git` searches the whole repository, and needs no name if it finds one program.
#[test]
#[ignore = "needs git"]
fn the_repository_has_one_program() {
    let mut programs = Vec::new();
    for manifest in output(&mut command("git", WORKSPACE, "ls-files *Cargo.toml")).lines() {
        let options = format!("metadata --no-deps --format-version 1 --manifest-path {manifest}");
        let metadata: Value =
            serde_json::from_str(&output(&mut cargo(WORKSPACE, &options))).unwrap();
        let packages = metadata["packages"].as_array().unwrap().iter();
        let targets = packages.flat_map(|package| package["targets"].as_array().unwrap());
        programs.extend(targets.filter(|it| it["kind"][0] == "bin").map(|it| it["name"].clone()));
    }
    programs.dedup();
    assert_eq!(programs, ["kernray"], "make the others examples");
}

#[test]
#[ignore = "needs git, and a registry"]
fn each_crate_is_packed_with_its_licences_and_what_it_embeds() {
    let lab = Lab::empty();
    let options = "package --workspace --no-verify --allow-dirty --target-dir";
    output(cargo(WORKSPACE, options).arg(lab.path("")));
    let mut files = String::new();
    for folder in fs::read_dir(Path::new(WORKSPACE).join("crates")).unwrap().flatten() {
        let name = format!("{}-{}", folder.file_name().display(), env!("CARGO_PKG_VERSION"));
        files += &output(&mut lab.command("tar", &format!("-tf package/{name}.crate")));
        assert_line(&files, &[&format!("{name}/LICENSE-MIT")]);
        assert_line(&files, &[&format!("{name}/LICENSE-APACHE")]);
    }
    for embedded in ["/plugin/lib.rs", "/web/report/page.html", "/include/kernray.h"] {
        assert_line(&files, &[embedded]);
    }
    assert!(!files.contains("node_modules"));
}

mod slow {
    use super::*;

    /// A clone of the last commit, and a cargo that keeps everything beside it.
    struct Builder(Lab);

    impl Builder {
        fn new() -> Self {
            let lab = Lab::empty();
            output(command("git", lab.path(""), "clone").args([WORKSPACE, "checkout"]));
            // The user's settings may name a mirror.
            let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
            if let Some(Ok(settings)) = home.map(|home| fs::read(home.join("config.toml"))) {
                lab.write("cargo/config.toml", settings);
            }
            Self(lab)
        }

        fn cargo(&self, folder: &str, arguments: &str) -> Command {
            let mut cargo = cargo(self.0.path(folder), arguments);
            cargo.env("CARGO_HOME", self.0.path("cargo"));
            cargo.env("CARGO_TARGET_DIR", self.0.path("target"));
            cargo
        }
    }

    #[test]
    #[ignore = "needs git, a registry, lintian, QEMU, clang and lld"]
    fn both_ways_of_installing_outlive_the_checkout() {
        let (builder, lab) = (Builder::new(), Lab::empty());
        let url = format!("file://{}", builder.0.path("checkout").display());
        let mut install = builder.cargo("home", "install --locked --git");
        output(install.args([&url, "--root"]).arg(lab.path("installed")));
        let package = output(&mut builder.cargo("checkout", "xtask deb"));
        let findings = Outcome::of(lab.command("lintian", "--allow-root").arg(package.trim()));
        assert_eq!(findings.success(), "");
        let packaged = unpack(&lab, &package);
        drop(builder);

        assert_it_reports_and_samples(&lab.path("installed/bin/kernray"));
        assert_it_reports_and_samples(&packaged);
    }

    #[test]
    #[ignore = "needs git, and a registry"]
    fn each_crate_builds_from_its_archive() {
        output(&mut Builder::new().cargo("checkout", "package --workspace"));
    }
}
