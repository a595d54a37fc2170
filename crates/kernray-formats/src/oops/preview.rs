//! What a whole text says about its kernels, for a scanner that gets the text in parts.

use kernray_model::lookup::ReportedKernel;

use super::kernel;
use super::words::without_colours;

#[derive(Default)]
pub struct Preview {
    lines: usize,
    /// With the index of the line. Of a run of equal ones, only the last is kept.
    statements: Vec<(usize, Statement)>,
}

#[derive(Default, PartialEq)]
struct Statement {
    is_boot: bool,
    kernel: ReportedKernel,
}

impl Preview {
    pub fn add(&mut self, line: &str) {
        let line = without_colours(line);
        let (release, offset) = (kernel::release(&line).map(Into::into), kernel::offset(&line));
        let (is_boot, kernel) = (line.contains(kernel::BANNER), ReportedKernel { release, offset });
        let statement = Statement { is_boot, kernel };
        if statement != Statement::default() {
            self.statements.pop_if(|(_, last)| *last == statement);
            self.statements.push((self.lines, statement));
        }
        self.lines += 1;
    }

    /// The first release and the first offset from this line on, up to the next boot.
    pub(super) fn next_from(&self, line: usize) -> ReportedKernel {
        let ahead = &self.statements[self.statements.partition_point(|&(at, _)| at < line)..];
        let kernels = || ahead.iter().map_while(|(_, it)| (!it.is_boot).then_some(&it.kernel));
        let release = kernels().find_map(|it| it.release.clone());
        ReportedKernel { release, offset: kernels().find_map(|it| it.offset) }
    }
}
