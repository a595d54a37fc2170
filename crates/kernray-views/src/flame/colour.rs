use std::fmt;

/// Red, green and blue, as `0xrrggbb`.
#[derive(Clone, Copy)]
pub struct Colour(pub u32);

impl Colour {
    /// Mixed with white: 0 leaves it as it is, and 1 leaves nothing of it.
    pub fn paled(self, amount: f64) -> Self {
        let pale = |part: u8| part + (f64::from(255 - part) * amount) as u8;
        Self(u32::from_be_bytes(self.0.to_be_bytes().map(pale)) & 0xff_ffff)
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "#{:06x}", self.0)
    }
}
