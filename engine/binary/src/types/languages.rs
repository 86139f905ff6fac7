//! What C++, Go and Rust say of a type that C could not.

use super::model::Node;
use super::{Member, Type};

/// The variants of a Rust enum.
#[derive(Clone, Debug)]
pub struct Variants {
    /// Absent if only one variant can exist.
    pub tag: Option<Member>,
    /// Each is a struct as large as the enum. One without a tag's value has all the other values.
    pub cases: Vec<(Option<u64>, Member)>,
}

impl Type {
    /// A record's name, without its keyword, and with its namespaces only if it has no definition.
    pub fn record_name(&self) -> Option<String> {
        match self.definition() {
            Node::Record { name, .. } | Node::Declared(_, name, _) => Some(name),
            _ => None,
        }
    }

    pub fn variants(&self) -> Option<Variants> {
        let (source, id) = self.stored_definition()?;
        source.variants(id)
    }

    /// The first type that a template or a generic type was given.
    pub fn first_argument(&self) -> Option<Self> {
        let (source, id) = self.stored_definition()?;
        source.first_argument(id)
    }

    /// Whether this pointer stands for one object, so that there is no next one to count on to.
    pub fn is_reference(&self) -> bool {
        match self.stored_definition() {
            Some((source, id)) => source.is_reference(id),
            None => matches!(self.definition(), Node::InMemory(_)),
        }
    }

    /// Of the Go program that has this type, the one with a descriptor at an address in a process.
    pub fn go_type(&self, descriptor: u64, hash: u32) -> Option<Self> {
        self.stored_definition()?.0.go_type(descriptor, hash)
    }
}
