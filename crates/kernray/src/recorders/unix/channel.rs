//! Which channel a target's probe sends on.

use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::Args;
use kernray_capture::listen::{Address, Channel, Source};

use crate::exit::usage;

#[derive(Args)]
pub struct ChannelOptions {
    /// A serial port's speed [default: 115200]
    #[arg(long, value_name = "RATE", value_parser = clap::value_parser!(u32).range(50..))]
    baud: Option<u32>,

    /// Wait for the source to appear, to grow, and to come back when it ends
    #[arg(long)]
    follow: bool,
}

impl ChannelOptions {
    /// There is no channel yet if `--follow` is to wait for it.
    pub fn open(&self, word: &Path) -> Result<(Source, Option<Channel>)> {
        let source = Source { address: Address::parse(word), baud: self.baud, follow: self.follow };
        let name = &source.address;
        if *name == Address::Stdin && io::stdin().is_terminal() {
            return Err(usage("standard input is a terminal; pipe a stream in, or name a port"));
        }
        const WAIT: &str = "or add --follow to wait for it";
        let channel = match source.open() {
            Ok(channel) if self.baud.is_some() && !channel.is_port() => {
                return Err(usage(format!("{name} is no serial port; leave out --baud")));
            }
            Ok(channel) => Some(channel),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused if self.follow => None,
                ErrorKind::NotFound | ErrorKind::IsADirectory => {
                    let kinds = "name a serial port, a socket, HOST:PORT, a FIFO or a file";
                    return Err(usage(format!("{name}: {error}; {kinds}, {WAIT}")));
                }
                ErrorKind::ConnectionRefused => {
                    return Err(anyhow!(
                        "nothing answers at {name}; start the target first, {WAIT}"
                    ));
                }
                ErrorKind::PermissionDenied => {
                    let fix = "for a serial port, join its group: `sudo usermod -aG dialout $USER`";
                    return Err(anyhow!("cannot open {name}: {error}; {fix}"));
                }
                _ => return Err(anyhow!("cannot open {name}: {error}")),
            },
        };
        Ok((source, channel))
    }
}
