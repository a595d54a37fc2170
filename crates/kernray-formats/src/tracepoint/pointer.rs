//! The kernel's extensions to `%p`.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use kernray_model::Namer;

use super::Kernel;
use super::expression::{Expression, push_bytes, push_hex, push_mask};
use super::field::Int;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Plain,
    Function {
        offset: bool,
    },
    Mac {
        reversed: bool,
    },
    Ip4,
    Ip6 {
        compressed: bool,
    },
    Socket {
        compressed: bool,
        port: bool,
    },
    Uuid {
        little_endian: bool,
        capitals: bool,
    },
    /// As many as the conversion's width, and what stands between them.
    Bytes(&'static str),
    Bits {
        as_list: bool,
    },
}

impl Pointer {
    /// From the letters after `%p`.
    pub fn of(letters: &[u8]) -> Self {
        let has = |letter| letters.iter().skip(1).any(|&own| own == letter);
        match letters {
            [b's' | b'f', ..] => Self::Function { offset: false },
            [b'S' | b'F' | b'B', ..] => Self::Function { offset: true },
            [b'M', ..] => Self::Mac { reversed: has(b'R') },
            [b'I', b'4', ..] => Self::Ip4,
            [b'I', b'6', ..] => Self::Ip6 { compressed: has(b'c') },
            [b'I', b'S', ..] => Self::Socket { compressed: has(b'c'), port: has(b'p') },
            [b'U', ..] => Self::Uuid {
                little_endian: has(b'l') || has(b'L'),
                capitals: has(b'B') || has(b'L'),
            },
            [b'b', ..] => Self::Bits { as_list: has(b'l') },
            b"hC" => Self::Bytes(":"),
            b"hD" => Self::Bytes("-"),
            b"hN" => Self::Bytes(""),
            b"h" => Self::Bytes(" "),
            _ => Self::Plain,
        }
    }

    pub fn print(
        self,
        argument: &Expression,
        width: Option<u64>,
        payload: &[u8],
        kernel: &Kernel,
        namer: Namer,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let bytes = || argument.bytes(payload);
        match self {
            Self::Plain | Self::Function { .. } => {
                let address = Int::unsigned(kernel.word).wrap(argument.number(payload)?);
                match (self != Self::Plain).then(|| namer(address)).flatten() {
                    Some((name, offset)) => {
                        out.extend(name.bytes());
                        if self == (Self::Function { offset: true }) {
                            out.push(b'+');
                            push_hex(out, offset);
                        }
                    }
                    None if address == 0 && self == Self::Plain => out.extend(b"(nil)"),
                    None => push_hex(out, address),
                }
            }
            Self::Mac { reversed: false } => push_bytes(out, bytes()?.get(..6)?, ":"),
            Self::Mac { reversed: true } => push_bytes(out, bytes()?.get(..6)?.iter().rev(), ":"),
            Self::Ip4 => push_ip4(out, bytes()?)?,
            Self::Ip6 { compressed } => push_ip6(out, bytes()?, compressed)?,
            Self::Socket { compressed, port } => {
                const AF_INET: u16 = 2;
                const AF_INET6: u16 = 10;
                let socket = bytes()?;
                match kernel.endian.cursor(socket).u16()? {
                    AF_INET => push_ip4(out, socket.get(4..)?)?,
                    AF_INET6 => {
                        out.extend(port.then_some(b'['));
                        push_ip6(out, socket.get(8..)?, compressed)?;
                        out.extend(port.then_some(b']'));
                    }
                    _ => return Some(()),
                }
                if port {
                    write!(out, ":{}", u16::from_be_bytes([socket[2], socket[3]])).ok()?;
                }
            }
            Self::Uuid { little_endian, capitals } => {
                let (start, mut uuid) = (out.len(), *bytes()?.first_chunk::<16>()?);
                for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    if little_endian && group.end <= 8 {
                        uuid[group.clone()].reverse();
                    }
                    out.extend((group.start > 0).then_some(b'-'));
                    push_bytes(out, &uuid[group], "");
                }
                if capitals {
                    out[start..].make_ascii_uppercase();
                }
            }
            Self::Bits { as_list } => push_mask(out, bytes()?, as_list, kernel),
            Self::Bytes(between) => {
                push_bytes(out, bytes()?.get(..width.unwrap_or(1).min(64) as usize)?, between)
            }
        }
        Some(())
    }
}

fn push_ip4(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    write!(out, "{}", Ipv4Addr::from(*bytes.first_chunk::<4>()?)).ok()
}

fn push_ip6(out: &mut Vec<u8>, bytes: &[u8], compressed: bool) -> Option<()> {
    let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
    let in_full = || address.segments().map(|segment| format!("{segment:04x}")).join(":");
    out.extend(if compressed { address.to_string() } else { in_full() }.bytes());
    Some(())
}
