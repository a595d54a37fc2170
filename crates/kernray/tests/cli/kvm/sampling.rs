//! One short run in the emulated host, and the refusals that need no guest.

use std::process::Command;

use super::host::*;
use crate::support::*;

const SHORT_RUN: &str = r#"
guest web hosted64-steady
record one 9000 --pid $web --symbols-from /hosted64-steady.elf
await status_has web 'valid=0 stored=0'

guest db hosted64-exits
record both 40000 --all --symbols-from $web=/hosted64-steady.elf --symbols-from $db=/hosted64-exits.elf
advances db exits

refused as-nobody su nobody -c "kernray vm -o /out/nobody.kray --pid $db"
guest fuzzer hosted64-exits --stage
refused staged kernray vm --pid $fuzzer --duration 60
advances fuzzer exits
kill $fuzzer
touch /dev/sev
guest secret hosted64-exits 9< /dev/sev
refused confidential kernray vm --pid $secret
advances secret exits
status_has secret 'valid=0 stored=0'
"#;

#[test]
#[ignore = "needs QEMU, clang, lld and Debian's kernel"]
fn guests_of_a_vmm_of_our_own_have_their_shares_and_stacks() {
    let lab = Host::new(&["hosted64-steady", "hosted64-exits"]).run(SHORT_RUN);
    assert_line(&read(&lab, "one.log"), &["wrote", "median pause"]);
    assert_steady(&Stacks::of(&lab, "one.kray"), "kernel");
    assert_eq!(
        lab.report("one.kray").counts("machine").into_keys().collect::<Vec<_>>(),
        ["target"]
    );

    let [web, db] = ["web", "db"].map(|name| format!("guest/{}", read(&lab, name).trim()));
    let stacks = Stacks::of(&lab, "both.kray");
    assert_steady(&stacks, &format!("{web};kernel"));
    assert_exits(&stacks);
    assert_eq!(stacks.count(|it| it.contains("[exit") && !it.starts_with(&format!(";{db};"))), 0);
    let (report, text) = (lab.report("both.kray"), lab.output("report --stdio both.kray"));
    assert!(report.counts("machine,dso,sym").contains_key("host vmm emulate_device"));
    assert_line(&text, &[&web, "(web)", "heavy"]);
    assert_line(&text, &[&db, "(db)", "compute"]);

    assert_line(&read(&lab, "as-nobody"), &["may not trace", "belongs to user 0", "sudo"]);
    assert_line(&read(&lab, "staged"), &["keeps values of its own", "kvm_valid_regs"]);
    assert_line(&read(&lab, "staged"), &["status 1"]);
    assert_line(&read(&lab, "confidential"), &["confidential", "/dev/sev", "from inside"]);
    assert_line(&read(&lab, "confidential"), &["status 1"]);
}

#[test]
fn a_process_without_a_guest_is_refused_and_costs_no_recording() {
    let lab = Lab::empty().with("profile.kray", "the run before");
    let mut sleeper = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    for (arguments, status, advice) in [
        (&*format!("--pid {}", sleeper.id()), 2, "(cat) runs no KVM guest"),
        ("--pid 2147483647", 2, "there is no process"),
        ("--method gdb --pid 2147483647", 2, "leave out --method"),
        ("--method kvm --gdb absent.socket", 2, "takes --pid"),
        ("--method kvm", 2, "takes --pid"),
        ("--method kvm -- false", 1, "false ended (exit status: 1) before a KVM guest"),
    ] {
        let outcome = lab.run(&format!("vm {arguments}"));
        assert_eq!(outcome.status, Some(status), "{arguments}: {}", outcome.stderr);
        assert_line(&outcome.stderr, &[advice]);
    }
    sleeper.wait().unwrap();
    assert_eq!(read(&lab, "profile.kray"), "the run before");
}
