//! Go's interfaces: a word for the type that one holds, and a word for the value.

use super::access::{Base, Fetched, Side, fetch};

/// In the table of an interface that has methods.
const DESCRIPTOR_OFFSET: i64 = 8;
/// In a type's descriptor.
const HASH_OFFSET: i64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Interface {
    pub has_methods: bool,
}

/// What an interface holds.
pub(super) struct Held<W> {
    /// Zero if the interface is nil.
    pub head: Fetched<W>,
    pub descriptor: W,
    pub hash: Fetched<W>,
    /// A pointer is held as it is, and any other value by its address.
    pub data: Fetched<W>,
}

impl Interface {
    pub fn named(name: &str) -> Option<Self> {
        let has_methods = name == "runtime.iface";
        (has_methods || name == "runtime.eface").then_some(Self { has_methods })
    }

    /// `None` if a part of it is nowhere. It does not branch.
    pub fn held<S: Side>(
        self,
        side: &mut S,
        base: &Base<S::Word>,
    ) -> Result<Option<Held<S::Word>>, S::Error> {
        let Some((head, data)) = fetch(side, base, 0, 64)?.zip(fetch(side, base, 64, 64)?) else {
            return Ok(None);
        };
        let mut descriptor = head.word;
        if self.has_methods {
            let address = side.add(descriptor, S::constant(DESCRIPTOR_OFFSET));
            descriptor = side.read(address, 8)?.word;
        }
        let address = side.add(descriptor, S::constant(HASH_OFFSET));
        Ok(Some(Held {
            head,
            descriptor,
            hash: side.read(address, 4)?,
            data,
        }))
    }
}
