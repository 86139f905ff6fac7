//! Names the keys in what a terminal sends.

/// A printable key is its character. Those that have no name are left out.
pub fn names(input: &[u8]) -> Vec<String> {
    let input = String::from_utf8_lossy(input);
    let (mut characters, mut names) = (input.chars().peekable(), Vec::new());
    while let Some(character) = characters.next() {
        let name = match character {
            '\x1b' if characters.next_if(|it| "[O".contains(*it)).is_some() => {
                let mut sequence = String::new();
                while let Some(parameter) = characters.next_if(|it| ('0'..='?').contains(it)) {
                    sequence.push(parameter);
                }
                sequence.extend(characters.next());
                name_of_sequence(&sequence)
            }
            '\x1b' => Some("escape"),
            '\r' | '\n' => Some("enter"),
            '\t' => Some("tab"),
            '\x7f' | '\x08' => Some("backspace"),
            '\x0c' => Some("redraw"),
            _ if character.is_control() => None,
            _ => {
                names.push(character.into());
                continue;
            }
        };
        names.extend(name.map(String::from));
    }
    names
}

fn name_of_sequence(sequence: &str) -> Option<&'static str> {
    Some(match sequence {
        "A" => "up",
        "B" => "down",
        "C" => "right",
        "D" => "left",
        "H" | "1~" | "7~" => "home",
        "F" | "4~" | "8~" => "end",
        "5~" => "pageup",
        "6~" => "pagedown",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn sequences_are_keys_and_unknown_ones_are_nothing() {
        let names = super::names("qé\x1b[A\x1bOB\x1b[6~\x1b[1;5Q\x01\r\x1b".as_bytes());
        assert_eq!(
            names,
            ["q", "é", "up", "down", "pagedown", "enter", "escape"]
        );
    }
}
