//! The sampled programs keep their names, wherever they ran and whatever becomes of them.

use super::{RECORD, as_nobody, compile, shell, with_shares};
use crate::support::*;

const IDENTITIES: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];

#[track_caller]
fn assert_named(lab: &Lab, options: &str, function: &str) {
    let names = lab.report(options).counts("sym");
    assert!(names.get(function) > Some(&20), "{names:?}");
}

#[test]
#[ignore = "needs the right to sample"]
fn a_rebuild_costs_the_earlier_recording_no_name() {
    for identity in IDENTITIES {
        let lab = Lab::empty();
        for name in ["before", "after"] {
            compile(&lab, "cc", "shares.c", &format!("-o shares -Dheavy={name} {identity}"));
            lab.output(&format!("{RECORD} ./shares 1"));
        }
        assert_named(&lab, "perf.data.old", "before");
        assert_named(&lab, "perf.data", "after");
    }
}

#[test]
#[ignore = "needs root"]
fn programs_are_reached_in_a_mount_namespace_and_a_chroot() {
    for identity in IDENTITIES {
        for command in
            ["unshare --mount sh -c 'mount --bind in out; out/shares 5'", "chroot in /shares 5"]
        {
            let lab = Lab::empty().with("in/.keep", "").with("out/.keep", "");
            compile(&lab, "cc", "shares.c", &format!("-static -o in/shares {identity}"));
            compile(
                &lab,
                "cc",
                "shares.c",
                &format!("-static -o out/shares -Dheavy=impostor {identity}"),
            );
            shell(&lab, &format!("$kernray {RECORD} {command} && rm -r in")).success();
            assert_named(&lab, "", "heavy");
        }
    }
}

#[test]
#[ignore = "needs root, and perf_event_paranoid at 2 or below"]
fn an_ordinary_user_keeps_a_program_that_was_deleted_as_it_started() {
    let lab = with_shares("-Wl,--build-id");
    let deleting = "sh -c 'exec 3< shares; rm shares; exec /dev/fd/3 5'";
    as_nobody(&lab, &format!("{RECORD} {deleting}")).success();
    assert_named(&lab, "", "heavy");
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn only_what_was_sampled_is_cached_and_perf_finds_it() {
    let lab = with_shares("-Wl,--build-id");
    lab.write("unused.c", "void unused(void) {}");
    shell(&lab, "cc -shared -nostdlib -Wl,--build-id -o unused.so unused.c").success();
    let command = "env LD_PRELOAD=./unused.so ./shares 1";
    lab.output(&format!("{RECORD} -N {command}"));
    assert_eq!(lab.output("buildid-cache --list"), "");
    lab.output(&format!("{RECORD} {command}"));
    let cached = lab.output("buildid-cache --list");
    assert!(cached.contains("/shares") && !cached.contains("unused"), "{cached}");
    assert_line(&shell(&lab, "rm shares; perf report --stdio").success(), &["heavy"]);
}

#[test]
#[ignore = "needs the right to sample"]
fn a_cache_that_cannot_be_written_costs_no_sample() {
    let lab = with_shares("-Wl,--build-id").with("home/.debug", "a file in the way");
    let outcome = lab.run(&format!("{RECORD} ./shares 1"));
    assert_line(&outcome.stderr, &["no copy could be kept", "[programs-not-kept]"]);
    outcome.success();
    assert_named(&lab, "", "heavy");
}

#[test]
#[ignore = "needs root"]
fn another_users_private_copy_is_not_relied_on() {
    let lab = with_shares("-Wl,--build-id");
    lab.output("buildid-cache --add shares");
    let outcome = as_nobody(&lab, "buildid-cache --add shares");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["cannot add shares", "Permission denied"]);
}
