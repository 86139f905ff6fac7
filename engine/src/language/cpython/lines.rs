//! The three formats of a code object's line table.

/// `position` counts bytes in 3.9, and instructions of two bytes since.
pub(super) fn line_at(minor: u16, table: &[u8], first_line: u32, position: u64) -> Option<u32> {
    let change = match minor {
        9 => Some(by_starts(table, position)),
        10 => by_lengths(table, 2 * position),
        _ => by_locations(table, position),
    };
    u32::try_from(i64::from(first_line) + change?).ok()
}

/// Pairs of how much further the next line starts, and how much higher it is.
fn by_starts(table: &[u8], position: u64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > position {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// Pairs of a stretch's length, and how much higher its line is.
fn by_lengths(table: &[u8], position: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let change = Some(lines as i8).filter(|&it| it != i8::MIN);
        line += i64::from(change.unwrap_or(0));
        end += u64::from(bytes);
        if end > position {
            return change.map(|_| line);
        }
    }
    None
}

/// Each entry begins with the only byte of it that has the top bit, then its form and its length.
fn by_locations(table: &[u8], position: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let change = match entry[0] >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_number(&entry[1..])),
            form @ 10..=12 => Some(i64::from(form) - 10),
            _ => Some(0),
        };
        line += change.unwrap_or(0);
        end += u64::from(entry[0] & 7) + 1;
        if end > position {
            return change.map(|_| line);
        }
    }
    None
}

/// Six bits a byte, the lowest first, while the seventh is set. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let count = bytes.iter().take_while(|&&it| it & 0x40 != 0).count() + 1;
    let digits = bytes.iter().take(count.min(6)).rev();
    let number = digits.fold(0, |number, byte| number << 6 | i64::from(byte & 63));
    match number & 1 {
        0 => number >> 1,
        _ => -(number >> 1),
    }
}

#[cfg(test)]
mod tests {
    use super::line_at;

    fn lines<const N: usize>(minor: u16, table: &[u8], at: [u64; N]) -> [Option<u32>; N] {
        at.map(|position| line_at(minor, table, 10, position))
    }

    #[test]
    fn python_3_9_goes_by_where_lines_start() {
        let table = [0, 1, 4, 127, 0, 73, 6, 0xfe];
        assert_eq!(lines(9, &table, [0, 4, 10]), [11, 211, 209].map(Some));
    }

    #[test]
    fn python_3_10_has_code_with_no_line() {
        let table = [4, 1, 2, 0x80, 2, 0xff];
        let expected = [Some(11), None, Some(10), None];
        assert_eq!(lines(10, &table, [1, 2, 3, 4]), expected);
    }

    #[test]
    fn python_3_11_has_several_forms() {
        let table = [
            0x80, 0, 0xd9, 4, 8, 0xf8, 0xe8, 0x50, 0x06, 0xf0, 3, 0, 1, 1,
        ];
        let expected = [Some(10), Some(11), None, Some(211), Some(210), None];
        assert_eq!(lines(11, &table, [0, 2, 3, 4, 5, 6]), expected);
    }
}
