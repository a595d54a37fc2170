use clap::Args;
use kernray_symbols::Style;

/// How functions are shown.
#[derive(Args, Default)]
#[command(next_help_heading = "Names")]
pub struct StyleOptions {
    /// Count f.cold, f.isra.0 and the like as f
    #[arg(long)]
    merge_clones: bool,

    /// Show C++ and Rust names as the linker has them
    #[arg(long)]
    no_demangle: bool,

    /// Show inlined functions where they are known (the default)
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,

    /// Count inlined code as the function that it lies in
    #[arg(long)]
    no_inline: bool,
}

impl StyleOptions {
    pub fn style(&self) -> Style {
        Style {
            merge_clones: self.merge_clones,
            keep_mangled: self.no_demangle,
            inlines: !self.no_inline,
            ..Style::default()
        }
    }
}
