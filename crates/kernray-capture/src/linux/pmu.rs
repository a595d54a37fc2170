//! Events of a PMU that the kernel describes in sysfs: `cpu/event=0x3c,umask=1/`.

use std::path::Path;

use super::procfs::{entries, number, number_list, text};
use super::{Error, Event};

pub const PMUS: &str = "/sys/bus/event_source/devices";
const CONFIG_FIELDS: [&str; 3] = ["config", "config1", "config2"];

pub fn event(pmu: &str, terms: &str) -> Result<Event, Error> {
    described_in(&Path::new(PMUS).join(pmu), terms)
}

/// A hybrid Intel processor has no PMU `cpu`, but one for each kind of core, such as `cpu_atom`.
pub fn of_hybrid_cores() -> Vec<String> {
    let is_core =
        |pmu: &String| pmu.starts_with("cpu_") && Path::new(PMUS).join(pmu).join("cpus").exists();
    let mut names: Vec<_> = entries(PMUS).filter(is_core).collect();
    names.sort();
    names
}

fn described_in(pmu: &Path, terms: &str) -> Result<Event, Error> {
    let kind = text(pmu.join("type")).and_then(|kind| kind.parse().ok()).ok_or_else(|| {
        let name = pmu.file_name().unwrap_or_default().display();
        Error::Usage(format!("this machine has no PMU `{name}`; `ls {PMUS}` lists them"))
    })?;
    let mut config = [0; 3];
    for term in terms.split(',').filter(|term| !term.is_empty()) {
        let raw = || raw_code(term).map(|code| format!("config={code}"));
        let spelled_out = text(pmu.join("events").join(term)).or_else(raw).unwrap_or(term.into());
        spelled_out.split(',').try_for_each(|term| set(pmu, term, &mut config)).ok_or_else(|| {
            Error::Usage(format!(
                "`{term}` is no event, or no term with a value that fits; see {}/{{events,format}}",
                pmu.display()
            ))
        })?;
    }
    let cpus = text(pmu.join("cpus")).and_then(|list| number_list(&list));
    Ok(Event { kind, config, cpus, ..Event::default() })
}

/// The number in `rHEX`.
pub fn raw_code(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix('r')?, 16).ok()
}

/// A term's format, such as `config:0-7,32-35`, says which bits take its value, lowest first.
fn set(pmu: &Path, term: &str, config: &mut [u64; 3]) -> Option<()> {
    let (name, value) = term.split_once('=').unwrap_or((term, "1"));
    let format = text(pmu.join("format").join(name)).unwrap_or_else(|| format!("{name}:0-63"));
    let (word, bits) = format.split_once(':')?;
    let word = &mut config[CONFIG_FIELDS.iter().position(|known| *known == word)?];
    let mut value = number(value)?;
    for bit in number_list(bits)? {
        let mask = 1u64.checked_shl(bit as u32)?;
        *word = if value & 1 == 1 { *word | mask } else { *word & !mask };
        value >>= 1;
    }
    (value == 0).then_some(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn spreads_terms_over_their_bits() {
        let pmu = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("type", "8\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/edge", "config:18\n"),
            ("events/retired", "event=0x1c0\n"),
        ] {
            let path = pmu.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let event = described_in(pmu.path(), "retired,edge,config1=7").unwrap();
        assert_eq!((event.kind, event.config), (8, [0x1_0004_00c0, 7, 0]));
        assert!(described_in(pmu.path(), "edge=2").is_err());
        assert!(described_in(pmu.path(), "umask=1").is_err());
    }
}
