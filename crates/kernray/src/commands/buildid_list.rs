use anyhow::Result;
use clap::Args;
use kernray_model::Detail;
use kernray_views::build_ids;

use crate::options::InputOptions;
use crate::output;

/// List the build ids in a recording
#[derive(Args)]
pub struct BuildidList {
    #[command(flatten)]
    pub input: InputOptions,

    /// Only objects that were sampled
    #[arg(short = 'H', long)]
    with_hits: bool,
}

impl BuildidList {
    pub fn run(self) -> Result<()> {
        let input = self.input.open()?;
        let recording = if self.with_hits {
            input.read(&Detail { stacks: true, ..Detail::default() })?
        } else {
            input.outline()
        };
        if recording.images.iter().all(|image| image.build_id.is_none()) {
            let advice = "`perf record --buildid-mmap` keeps them even in a pipe or a killed run";
            output::say(&format!("{} holds no build ids; {advice}", input.name));
        }
        output::paged(true, |out| build_ids::write(out, &recording, self.with_hits))
    }
}
