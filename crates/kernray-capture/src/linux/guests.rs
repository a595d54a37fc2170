//! What a virtual machine is called, going by its VMM's command line.

/// `None` if it has no name, or has already exited.
pub fn name(pid: i32) -> Option<String> {
    let command = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    name_in(&String::from_utf8_lossy(&command).split('\0').collect::<Vec<_>>())
}

/// QEMU has `-name`, kvmtool and crosvm `--name`, and Firecracker `--id`.
fn name_in(arguments: &[&str]) -> Option<String> {
    let value = arguments.iter().enumerate().find_map(|(index, argument)| {
        let (option, joined) = argument.split_once('=').unzip();
        let is_name = ["-name", "--name", "--id"].contains(&option.unwrap_or(argument));
        joined.or(arguments.get(index + 1).copied()).filter(|_| is_name)
    })?;
    // QEMU's value is a list, in which two commas stand for one.
    let list = value.replace(",,", "\0");
    let labelled = list.split(',').find_map(|part| part.strip_prefix("guest="));
    let name = labelled.or(list.split(',').next().filter(|first| !first.contains('=')))?;
    Some(name.replace('\0', ",")).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_name_in_each_spelling() {
        for (command, name) in [
            ("qemu -m 1G -name web -S", Some("web")),
            ("qemu -name guest=a,,b,debug-threads=on", Some("a,b")),
            ("qemu -name debug-threads=on,guest=db", Some("db")),
            ("qemu -name debug-threads=on", None),
            ("lkvm run --name=tiny", Some("tiny")),
            ("firecracker --id vm7", Some("vm7")),
            ("qemu -name", None),
        ] {
            let arguments: Vec<_> = command.split(' ').collect();
            assert_eq!(super::name_in(&arguments).as_deref(), name, "{command}");
        }
    }
}
