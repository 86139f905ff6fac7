//! Reads a library's documentation from its opening comment and its LuaLS annotations.

use crate::Script;

/// One documented function, value or class of a library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Such as `units.duration`.
    pub name: String,
    /// The name with its types, such as `units.duration(nanoseconds: number): string`.
    pub signature: String,
    /// What it does, in Markdown.
    pub text: String,
    /// A line for each field, and for each parameter or result that has a description.
    pub details: Vec<String>,
}

impl Script {
    /// The lines of the comment that opens the file. Those of an example are indented.
    pub fn introduction(&self) -> impl Iterator<Item = &'static str> {
        let comment = self.source.lines().map_while(|it| it.strip_prefix("--"));
        comment.map(|line| line.strip_prefix(' ').unwrap_or(line))
    }

    /// Whatever has a `---` comment, in the order of the source.
    pub fn members(&self) -> Vec<Member> {
        let (mut members, mut comment) = (Vec::new(), Vec::new());
        for line in self.source.lines().map(str::trim) {
            match line.strip_prefix("---") {
                Some(line) => comment.push(line.trim()),
                None if comment.is_empty() => {}
                None => members.push(member(&std::mem::take(&mut comment), line)),
            }
        }
        members
    }
}

/// `code` is the line after the comment.
fn member(comment: &[&str], code: &str) -> Member {
    let function = code.strip_prefix("function ");
    let name = function.unwrap_or(code).split(['(', '=']).next();
    let mut member = Member {
        name: name.unwrap_or_default().trim().into(),
        ..Member::default()
    };
    let (mut sentences, mut parameters, mut result) = (Vec::new(), Vec::new(), String::new());
    for &line in comment {
        match first_word(line) {
            ("@class", name) => member.name = name.into(),
            (tag @ ("@field" | "@param"), rest) => {
                let (name, rest) = first_word(rest);
                let (ty, description) = first_type(rest);
                let typed = format!("{name}: {ty}");
                match (tag, description) {
                    ("@field", "") => member.details.push(format!("`{typed}`")),
                    ("@field", _) => member.details.push(format!("`{typed}`: {description}")),
                    (_, "") => {}
                    _ => member.details.push(format!("`{name}`: {description}")),
                }
                parameters.push(typed);
            }
            ("@return" | "@type", rest) => {
                let (ty, description) = first_type(rest);
                result += if result.is_empty() { ": " } else { ", " };
                result += ty;
                match first_word(description) {
                    ("", _) => {}
                    (name, "") => member.details.push(format!("returns {name}")),
                    (name, more) => member.details.push(format!("returns {name}; {more}")),
                }
            }
            _ => sentences.extend(line.split_whitespace()),
        }
    }
    member.text = sentences.join(" ");
    member.signature = match function {
        Some(_) => format!("{}({}){result}", member.name, parameters.join(", ")),
        None => format!("{}{result}", member.name),
    };
    member
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// A type ends at the first space that is outside brackets and follows no `:` or `,`.
fn first_type(text: &str) -> (&str, &str) {
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' | '>' => depth -= 1,
            ' ' if depth == 0 && !text[..at].ends_with([':', ',']) => {
                return (&text[..at], &text[at + 1..]);
            }
            _ => {}
        }
    }
    (text, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOP: Script = Script {
        name: "shop",
        source: "-- Sells things.\n--\n--   shop.sell()\n\n\
                 ---@class shop.Item\n---@field price integer in cents\n---@field name? string\n\n\
                 --- What is left.\n---@type table<string, integer>\nshop.stock = {}\n\n\
                 -- Not documentation.\n\
                 --- Sells\n--- one.\n---@param item shop.Item\n\
                 ---@param pay? fun(cents: integer): boolean by default, cash\n\
                 ---@return integer? change `nil` if unpaid\nfunction shop.sell(item, pay)\nend\n",
    };

    #[test]
    fn comments_become_documentation() {
        let introduction: Vec<_> = SHOP.introduction().collect();
        assert_eq!(introduction, ["Sells things.", "", "  shop.sell()"]);

        let [class, value, function] = &SHOP.members()[..] else {
            panic!("{:#?}", SHOP.members());
        };
        assert_eq!(class.signature, "shop.Item");
        assert_eq!(
            class.details,
            ["`price: integer`: in cents", "`name?: string`"]
        );
        assert_eq!(value.signature, "shop.stock: table<string, integer>");
        assert_eq!(
            function.signature,
            "shop.sell(item: shop.Item, pay?: fun(cents: integer): boolean): integer?"
        );
        assert_eq!(function.text, "Sells one.");
        assert_eq!(
            function.details,
            [
                "`pay?`: by default, cash",
                "returns change; `nil` if unpaid"
            ]
        );
    }

    #[test]
    fn every_member_of_a_library_is_described() {
        for member in crate::libraries().iter().flat_map(Script::members) {
            let is_described = !member.text.is_empty() || !member.details.is_empty();
            assert!(is_described && !member.name.is_empty(), "{member:?}");
        }
    }
}
