//! Finds the place that Linux spells `function+offset/size [module]`.

use kernray_model::words::shell_word;
use kernray_model::{LinkAddress, Reason};

use super::{Miss, Position};
use crate::bind::BoundFile;
use crate::bind::unrecorded::{SourceId, Sources};

/// The size tells static functions of one name apart, and shows up a file of another build.
pub fn find(
    sources: &mut Sources,
    function: &[u8],
    offset: u64,
    size: Option<u64>,
    module: Option<&str>,
) -> Result<Position, Miss> {
    let name = String::from_utf8_lossy(function);
    let mut miss = None;
    for source in sources.for_name(module) {
        let bound = &sources[source].bound;
        let is_modules_own = sources[source].module.is_some();
        let starts = bound
            .table()
            .functions()
            .filter(|&(_, own, owner)| own == function && (is_modules_own || owner == module));
        let mut starts: Vec<_> = starts.map(|(start, ..)| start).collect();
        starts.dedup();
        let fits = |&start: &LinkAddress| has_room(bound, start, offset, size);
        let path = bound.file.path.display();
        miss = match starts.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
            [start] => return Ok(position(sources, source, start, offset, function, module)),
            [] if starts.is_empty() => miss,
            [] => miss.or(Some(Miss {
                reason: Reason::WrongBuild,
                message: format!(
                    "{name} has another size in {path}, which must be of another build"
                ),
                fix: "give the file of the very build that ran".into(),
            })),
            _ => Some(Miss {
                reason: Reason::Ambiguous,
                message: format!(
                    "{path} has several functions called {name} that are large enough"
                ),
                fix: "ask for its address instead".into(),
            }),
        };
    }
    Err(miss.unwrap_or_else(|| match module {
        Some(module) => Miss {
            reason: Reason::NoSymbols,
            message: format!("no given file has {name} of the module {module}"),
            fix: format!(
                "add `--symbols-from {}.ko`, or a folder that holds it",
                shell_word(module)
            ),
        },
        None => Miss {
            reason: Reason::NoSymbols,
            message: format!("no given file has a function called {name}"),
            fix: "add the kernel of the very build that ran, `--symbols-from vmlinux`".into(),
        },
    }))
}

fn position(
    sources: &Sources,
    source: SourceId,
    start: LinkAddress,
    offset: u64,
    function: &[u8],
    module: Option<&str>,
) -> Position {
    let thumb = sources[source].bound.thumb_bit();
    let start = LinkAddress(start.0 & !thumb);
    Position {
        source,
        address: LinkAddress(start.0.saturating_add(offset) & !thumb),
        start,
        function: function.into(),
        module: module.map(String::from).or(sources[source].module.clone()),
        size: 0,
    }
}

/// Linux takes a function to reach up to the next symbol, so its size includes any padding.
fn has_room(bound: &BoundFile, start: LinkAddress, offset: u64, size: Option<u64>) -> bool {
    let Some(hit) = bound.table().find_last(start) else { return false };
    let len = hit.range().end.0 - hit.start.0;
    let section = bound.file.code_sections().find(|section| section.range().contains(&start));
    let distances = || {
        let near =
            hit.successors().take_while(|it| section.is_none_or(|own| own.range().contains(it)));
        near.map(|next| next.0 - hit.start.0)
    };
    let Some(size) = size else { return offset <= len };
    let fits = match distances().find(|&distance| distance >= len) {
        Some(next) => (len..=next).contains(&size),
        None => size >= len || !hit.has_size(),
    };
    // A label inside the function ends it early.
    offset <= size && (fits || distances().next() == Some(size))
}
