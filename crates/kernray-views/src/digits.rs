//! Writes numbers several times faster than `write!`, which would take most of a sample's time.
//!
//! Each function appends an array and then cuts it short, since a copy of fixed size needs no call.

/// Right-aligned in a `width` of at most 20.
#[inline(always)]
pub fn push_decimal(text: &mut Vec<u8>, mut number: u64, width: usize, padding: u8) {
    let (start, digits) = (text.len(), number.checked_ilog10().unwrap_or(0) as usize + 1);
    text.extend_from_slice(&[padding; 20]);
    text.truncate(start + digits.max(width));
    for digit in text.iter_mut().rev().take(digits) {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// Right-aligned with spaces in a `width` of at most 16.
#[inline(always)]
pub fn push_hex(text: &mut Vec<u8>, number: u64, width: usize) {
    const ONES: u128 = u128::MAX / 0xff;
    // Spreads the nibbles over bytes, and spells all at once.
    let mut nibbles = u128::from(number);
    for shift in [32, 16, 8, 4] {
        nibbles = (nibbles | nibbles << shift) & (u128::MAX / ((1 << shift) + 1));
    }
    let letters = (nibbles + 6 * ONES) >> 4 & ONES;
    let spelled = nibbles + u128::from(b'0') * ONES + u128::from(b'a' - b'0' - 10) * letters;
    let digits = number.checked_ilog2().unwrap_or(0) as usize / 4 + 1;
    let (shown, start) = (u128::MAX >> (128 - 8 * digits), text.len());
    let (padded, len) = (spelled & shown | (u128::from(b' ') * ONES) & !shown, digits.max(width));
    text.extend_from_slice(&(padded << (128 - 8 * len)).to_be_bytes());
    text.truncate(start + len);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_as_the_standard_library_writes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..2000).map(|index| rng.u64(..) >> (index % 64));
        for (number, width) in
            [0, 9, 10, 15, 16, u64::MAX].into_iter().chain(random).zip((0..=16).cycle())
        {
            let mut text = Vec::new();
            push_decimal(&mut text, number, width, b'0');
            push_hex(&mut text, number, width);
            assert_eq!(
                String::from_utf8(text).unwrap(),
                format!("{number:0width$}{number:width$x}")
            );
        }
    }
}
