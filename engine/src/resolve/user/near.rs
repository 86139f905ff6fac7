//! Suggests what a misspelt name might have been.

use super::pattern::last_component;

const MOST_SUGGESTIONS: usize = 3;

/// The end of an error message: `; did you mean a or b?`.
pub(super) fn suggestion<S: AsRef<str>>(
    wanted: &str,
    names: impl Iterator<Item = S>,
) -> Option<String> {
    let mut near: Vec<(usize, String)> = names
        .filter_map(|name| Some((distance(wanted, name.as_ref())?, name.as_ref().into())))
        .collect();
    near.sort();
    near.dedup();
    let best = near.first()?.0;
    let near = near
        .iter()
        .take_while(|(distance, _)| *distance <= best + 1);
    let near: Vec<String> = near
        .take(MOST_SUGGESTIONS)
        .map(|(_, name)| printable(name))
        .collect();
    Some(format!("; did you mean {}?", near.join(" or ")))
}

/// Names come from files that others control.
pub(super) fn printable(name: &str) -> String {
    name.replace(char::is_control, "?")
}

fn distance(wanted: &str, name: &str) -> Option<usize> {
    let most = (wanted.len() / 3).clamp(1, 4);
    if name.len().abs_diff(wanted.len()) <= most {
        let distance = strsim::osa_distance(&wanted.to_lowercase(), &name.to_lowercase());
        if distance <= most {
            return Some(distance);
        }
    }
    if !name.contains(wanted) {
        return None;
    }
    let is_in_scope = name
        .strip_suffix(wanted)
        .is_some_and(|scope| scope.ends_with([':', '.']));
    match is_in_scope || last_component(name) == wanted {
        true => Some(0),
        false => (wanted.len() >= 4).then(|| most + 2 + (name.len() - wanted.len()) / 8),
    }
}

#[cfg(test)]
mod tests {
    use super::suggestion;

    #[test]
    fn offers_slips_and_missing_scopes() {
        let names = ["usleep", "sleep", "malloc", "ns::grow<int>", "main.work"];
        let offer = |wanted| suggestion(wanted, names.iter());
        assert_eq!(offer("uslep").unwrap(), "; did you mean usleep?");
        assert_eq!(offer("grow").unwrap(), "; did you mean ns::grow<int>?");
        assert_eq!(offer("work").unwrap(), "; did you mean main.work?");
        assert_eq!(offer("zebra"), None);
    }
}
