//! Finds the address that a trace spells `function+offset/size [module]`.

use std::collections::BTreeSet;

use kernray_model::lookup::{ReportedKernel, SymbolicAddress};
use kernray_model::words::shell_word;
use kernray_model::{LinkAddress, Reason};

use super::{Miss, Position, Symbolizer};
use crate::bind::BoundFile;
use crate::bind::unrecorded::SourceId;
use crate::os::PAGE;

impl Symbolizer {
    pub(super) fn by_name(
        &mut self,
        name: &SymbolicAddress,
        kernel: &ReportedKernel,
    ) -> Result<Position, Miss> {
        let SymbolicAddress { function, module, size, .. } = name;
        let mut miss = None;
        for source in self.sources.for_name(module.as_deref()) {
            match self.in_source(source, name, kernel) {
                Some(Ok(position)) => return Ok(position),
                Some(Err(other)) if miss.is_none() || other.reason == Reason::Ambiguous => {
                    miss = Some(other)
                }
                _ => {}
            }
        }
        // Only Linux, which gives a size too, tells that a function is a module's.
        if miss.is_none()
            && module.is_none()
            && size.is_none()
            && let Some(found) = self.in_any_module(name, kernel)
        {
            return found;
        }
        Err(miss.unwrap_or_else(|| match module {
            Some(module) => Miss {
                reason: Reason::NoSymbols,
                message: format!("no given file has {function} of the module {module}"),
                fix: format!(
                    "add `--symbols-from {}.ko`, or a folder that holds it",
                    shell_word(module)
                ),
            },
            None => Miss {
                reason: Reason::NoSymbols,
                message: format!("no given file has a function called {function}"),
                fix: "add the file that has it, of the very build that ran, with `--symbols-from`"
                    .into(),
            },
        }))
    }

    /// Linux prints a pointer to data just as it does one to code.
    pub(super) fn is_data(&mut self, name: &SymbolicAddress) -> bool {
        let sources = self.sources.for_name(name.module.as_deref());
        sources.into_iter().any(|id| self.sources[id].bound.file.has_data(name.function.as_bytes()))
    }

    fn in_any_module(
        &mut self,
        name: &SymbolicAddress,
        kernel: &ReportedKernel,
    ) -> Option<Result<Position, Miss>> {
        let mut modules: BTreeSet<String> = self.sources.named_modules().collect();
        for source in self.sources.for_name(None) {
            let functions = self.sources[source].bound.table().functions();
            let namesakes = functions.filter(|it| is_spelled(it.1, name.function.as_bytes()));
            modules.extend(namesakes.filter_map(|(.., module)| Some(module?.into())));
        }
        let mut positions = modules.into_iter().filter_map(|module| {
            self.by_name(&SymbolicAddress { module: Some(module), ..name.clone() }, kernel).ok()
        });
        let first = positions.next()?;
        Some(positions.next().map_or(Ok(first), |_| {
            Err(Miss {
                reason: Reason::Ambiguous,
                message: format!("several modules have a function called {}", name.function),
                fix: "put the module's name after it, in brackets".into(),
            })
        }))
    }

    /// `None` if it has no such function. The size and the address tell static functions of one
    /// name apart, and show up a file of another build.
    fn in_source(
        &mut self,
        id: SourceId,
        name: &SymbolicAddress,
        kernel: &ReportedKernel,
    ) -> Option<Result<Position, Miss>> {
        let (function, module) = (name.function.as_bytes(), name.module.as_deref());
        let source = &self.sources[id];
        let is_its = |owner| source.module.is_some() || owner == module;
        let namesakes = source
            .bound
            .table()
            .functions()
            .filter(|it| is_spelled(it.1, function) && is_its(it.2));
        let mut namesakes: Vec<_> =
            namesakes.map(|(start, own, _)| (start, own.to_vec())).collect();
        if namesakes.is_empty() {
            return None;
        }
        if let Err(miss) = self.check_build(id, kernel, name.build_id) {
            return Some(Err(miss));
        }
        if (name.size, name.address) == (None, None) && namesakes.iter().any(|it| it.1 == function)
        {
            namesakes.retain(|it| it.1 == function);
        }
        namesakes.dedup_by_key(|it| it.0);

        let source = &self.sources[id];
        let (bound, thumb) = (&source.bound, source.bound.thumb_bit());
        let address = |start: LinkAddress| {
            LinkAddress((start.0 & !thumb).saturating_add(name.offset) & !thumb)
        };
        namesakes.retain(|it| has_room(bound, it.0, name.offset, name.size));
        let mut difference = "size";
        if let Some(printed) = name.address {
            // Code moves by whole pages, and mostly by far more: the right one moved the roundest distance.
            let printed = self.kaslr(id, kernel.offset).undo(printed).0 & !thumb;
            let alignment =
                |start| printed.wrapping_sub(source.shown(address(start)).0).trailing_zeros();
            let best = namesakes.iter().map(|it| alignment(it.0)).max();
            if best >= Some(PAGE.ilog2()) {
                namesakes.retain(|it| Some(alignment(it.0)) == best);
            } else if best.is_some() && name.size.is_none() && source.module.is_none() {
                (namesakes, difference) = (Vec::new(), "address");
            }
        }
        let (path, shown) = (bound.file.path.display(), &name.function);
        Some(match &namesakes[..] {
            [(start, own)] => Ok(Position {
                source: id,
                address: address(*start),
                start: LinkAddress(start.0 & !thumb),
                function: own.clone(),
                module: name.module.clone().or(source.module.clone()),
                size: 0,
            }),
            [] => Err(Miss::wrong_build(format!(
                "{shown} has another {difference} in {path}, which must be of another build"
            ))),
            _ => Err(Miss {
                reason: Reason::Ambiguous,
                message: format!(
                    "{path} has several functions called {shown} that are large enough"
                ),
                fix: "ask for its address instead".into(),
            }),
        })
    }
}

/// Whether a file's name for a function may be printed so.
fn is_spelled(own: &[u8], printed: &[u8]) -> bool {
    // Xen puts `file.c#` before a static function, and ppc64's first ABI a dot before every one.
    let prefixed =
        |long: &[u8], short| matches!(long.strip_suffix(short), Some([.., b'#'] | [b'.']));
    // Linux leaves out what Clang adds with LTO or CFI: `.llvm.123`, `.123` or `$hash`.
    let suffixed = || match own.strip_prefix(printed) {
        Some([b'.', b'l', b'l', b'v', b'm', b'.', ..]) => true,
        Some([b'.' | b'$', digits @ ..]) => digits.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    };
    own == printed || prefixed(printed, own) || prefixed(own, printed) || suffixed()
}

/// The size that a kernel prints is the distance to the next symbol. So it includes any padding,
/// and ends at a label inside the function. `start` may itself be such a label.
fn has_room(bound: &BoundFile, start: LinkAddress, offset: u64, size: Option<u64>) -> bool {
    let Some(hit) = bound.table().find_last(start) else { return false };
    let len = hit.range().end.0.saturating_sub(start.0);
    let Some(size) = size else { return offset <= len };
    let section = bound.file.code_sections().find(|section| section.range().contains(&start));
    let distances = || {
        let later = hit.successors().skip_while(|&it| it <= start);
        let near = later.take_while(|it| section.is_none_or(|own| own.range().contains(it)));
        near.map(|next| next.0 - start.0)
    };
    let fits = match distances().find(|&distance| distance >= len) {
        Some(next) => (len..=next).contains(&size),
        None => size >= len || !hit.has_size(),
    };
    offset <= size && (fits || distances().next() == Some(size))
}
