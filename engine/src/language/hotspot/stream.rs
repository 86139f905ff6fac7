//! The JVM's compressed numbers.

/// Up to five bytes make a number. A byte among the highest 64 values means that more follow.
pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    /// From Java 20 on, no byte of a number is zero.
    least_byte: u32,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], major: u32) -> Self {
        let least_byte = (major >= 20).into();
        Self { bytes, least_byte }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..5 {
            let byte = u32::from(self.byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.least_byte)? << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1) as i32 ^ -((number & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    #[test]
    fn numbers_skip_the_zero_byte_from_java_20() {
        let read = |bytes: &[u8], major| Stream::new(bytes, major).unsigned();
        assert_eq!(
            [read(&[191], 17), read(&[192, 1], 17)],
            [191, 256].map(Some)
        );
        assert_eq!(
            [read(&[191], 21), read(&[192, 1], 21)],
            [190, 191].map(Some)
        );
        assert_eq!([read(&[0], 21), read(&[200], 17)], [None, None]);
        assert_eq!(Stream::new(&[5], 17).signed(), Some(-3));
    }
}
