//! Reaches any entry by its id, across units, type units, split units and the file that `dwz` shares.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gimli::{
    Abbreviations, AttributeValue, DebugInfoOffset, Dwarf, EndianSlice, LittleEndian, SectionId,
    UnitHeader, UnitOffset, UnitType,
};
use rustc_hash::FxHashMap;

use super::calls::Calls;
use super::die::Die;
use super::outline::Outline;
use super::split::Splits;
use crate::elf::{Binary, Section, SplitOffset, open_unit, type_unit_header};
use crate::types::model::Namespace;

pub(super) type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Value<'a> = AttributeValue<Slice<'a>>;

const CACHED_ABBREVIATIONS: usize = 128;
const MAX_NAME: usize = 4096;
/// Entries may share lists and tables, so a small file can be made to take very long.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);

/// The sections that hold entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Home {
    Info,
    Supplement,
    Types,
    /// In the file that has the rest of the skeleton with this number.
    Split {
        skeleton: u32,
        is_in_types: bool,
    },
}

/// Where an entry or a unit starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Id(pub u64);

impl Id {
    /// Above the offset come a skeleton's number, a bit for `is_in_types`, and two for the home.
    const OFFSET_BITS: u32 = 40;
    const SKELETON_BITS: u32 = 21;

    pub fn new(home: Home, offset: usize) -> Self {
        let (kind, is_in_types, skeleton) = match home {
            Home::Info => (0, false, 0),
            Home::Supplement => (1, false, 0),
            Home::Types => (2, false, 0),
            Home::Split {
                skeleton,
                is_in_types,
            } => (3, is_in_types, skeleton),
        };
        let home =
            (kind << 1 | u64::from(is_in_types)) << Self::SKELETON_BITS | u64::from(skeleton);
        Self(home << Self::OFFSET_BITS | Self(offset as u64).offset() as u64)
    }

    pub fn split(skeleton: u32, place: SplitOffset) -> Self {
        let home = Home::Split {
            skeleton,
            is_in_types: place.is_in_types,
        };
        Self::new(home, place.offset)
    }

    pub fn home(self) -> Home {
        let home = self.0 >> Self::OFFSET_BITS;
        match home >> (Self::SKELETON_BITS + 1) {
            0 => Home::Info,
            1 => Home::Supplement,
            2 => Home::Types,
            _ => Home::Split {
                skeleton: (home % (1 << Self::SKELETON_BITS)) as u32,
                is_in_types: home >> Self::SKELETON_BITS & 1 != 0,
            },
        }
    }

    pub fn offset(self) -> usize {
        (self.0 % (1 << Self::OFFSET_BITS)) as usize
    }

    /// The skeleton's number and the place in its file, if this is in a split unit.
    pub fn as_split(self) -> Option<(u32, SplitOffset)> {
        let Home::Split {
            skeleton,
            is_in_types,
        } = self.home()
        else {
            return None;
        };
        let offset = self.offset();
        Some((
            skeleton,
            SplitOffset {
                is_in_types,
                offset,
            },
        ))
    }
}

/// A name, within one unit or anywhere.
type TypeQuery = (Option<Id>, Namespace, String);

/// What has been learnt of one file.
#[derive(Default)]
pub(super) struct Cache {
    type_section: OnceLock<Option<Section>>,
    units: OnceLock<Units>,
    abbreviations: Mutex<FxHashMap<Id, Arc<Abbreviations>>>,
    pub splits: Splits,
    pub calls: Mutex<FxHashMap<Id, Option<Arc<Calls>>>>,
    pub outlines: Mutex<FxHashMap<Id, Arc<Outline>>>,
    pub string_bases: OnceLock<Vec<(usize, Id)>>,
    pub go_types: OnceLock<Vec<(u64, Id)>>,
    pub links_units: OnceLock<bool>,
    pub types: Mutex<FxHashMap<TypeQuery, Option<Id>>>,
}

#[derive(Default)]
struct Units {
    starts: Vec<Id>,
    by_signature: FxHashMap<u64, Id>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lives for one query.
pub(super) struct Reader<'a> {
    pub binary: &'a Binary,
    pub cache: &'a Cache,
    dwarf: Arc<Dwarf<Slice<'a>>>,
    last_unit: Mutex<Option<Arc<Unit<'a>>>>,
    started: Instant,
}

pub(super) struct Unit<'a> {
    pub id: Id,
    pub inner: gimli::Unit<Slice<'a>>,
    /// The sections that its attributes refer to.
    pub dwarf: Arc<Dwarf<Slice<'a>>>,
    /// Where its offsets in the section count from: not zero in a package.
    base: usize,
}

impl<'a> Reader<'a> {
    pub fn new(binary: &'a Binary, cache: &'a Cache) -> Option<Self> {
        let mut dwarf = binary.dwarf_copy()?.slices();
        let types = (cache.type_section).get_or_init(|| binary.debug_section(".debug_types"));
        if let Some(section) = types {
            dwarf.debug_types = gimli::DebugTypes::new(&section.data, LittleEndian);
        }
        Some(Self {
            binary,
            cache,
            dwarf: Arc::new(dwarf),
            last_unit: Mutex::new(None),
            started: Instant::now(),
        })
    }

    /// The sections of the binary, or of the file that `dwz` shares.
    pub fn dwarf(&self, home: Home) -> &Arc<Dwarf<Slice<'a>>> {
        let supplement = self.dwarf.sup.as_ref().filter(|_| home == Home::Supplement);
        supplement.unwrap_or(&self.dwarf)
    }

    pub fn entry_bytes(&self, home: Home) -> &'a [u8] {
        use gimli::Section;
        match home {
            Home::Types => self.dwarf.debug_types.reader().slice(),
            Home::Supplement if self.dwarf.sup().is_none() => &[],
            _ => self.dwarf(home).debug_info.reader().slice(),
        }
    }

    /// Whether a long search may go on. If not, the user is told.
    pub fn has_time(&self) -> bool {
        let has_time = self.started.elapsed() < LONGEST_SEARCH;
        if !has_time {
            let why = format!("a search took over {} s", LONGEST_SEARCH.as_secs());
            self.binary.warn("all the debug info", why);
        }
        has_time
    }

    fn header(&self, id: Id) -> Option<UnitHeader<Slice<'a>>> {
        let bytes = self.entry_bytes(id.home());
        match id.home() {
            Home::Types => type_unit_header(bytes, id.offset()),
            _ => {
                let section = gimli::DebugInfo::new(bytes, LittleEndian);
                (section.header_from_offset(DebugInfoOffset(id.offset()))).ok()
            }
        }
    }

    fn list(&self) -> &'a Units {
        self.cache.units.get_or_init(|| {
            let mut units = Units::default();
            for home in [Home::Info, Home::Supplement, Home::Types] {
                let mut offset = 0;
                while let Some(header) = self.header(Id::new(home, offset)) {
                    units.starts.push(Id::new(home, offset));
                    if let UnitType::Type {
                        type_signature,
                        type_offset,
                    } = header.type_()
                    {
                        let id = Id::new(home, offset.wrapping_add(type_offset.0));
                        units.by_signature.insert(type_signature.0, id);
                    }
                    offset += header.length_including_self();
                }
            }
            units
        })
    }

    /// All but the split ones.
    pub fn units(&self) -> &'a [Id] {
        &self.list().starts
    }

    pub fn unit_around(&self, id: Id) -> Option<Id> {
        if let Some((skeleton, entry)) = id.as_split() {
            let unit = self.split_file(skeleton)?.0.unit_around(entry)?;
            return Some(Id::split(skeleton, unit.start));
        }
        let units = self.units();
        let unit = units[..units.partition_point(|&unit| unit <= id)].last()?;
        Some(*unit).filter(|unit| unit.home() == id.home())
    }

    pub fn unit_at(&self, address: u64) -> Option<Id> {
        let offset = self.binary.dwarf_copy()?.units.unit_at(address)?;
        Some(self.full_unit(Id::new(Home::Info, offset.0)))
    }

    pub fn unit(&self, id: Id) -> Option<Arc<Unit<'a>>> {
        if let Some(unit) = lock(&self.last_unit).as_ref().filter(|unit| unit.id == id) {
            return Some(unit.clone());
        }
        let unit = Arc::new(match id.as_split() {
            Some((skeleton, start)) => self.open_split(skeleton, start)?,
            None => self.open(id, self.dwarf(id.home()).clone(), self.header(id)?, 0)?,
        });
        *lock(&self.last_unit) = Some(unit.clone());
        Some(unit)
    }

    /// `table_base` is where `dwarf`'s abbreviations start in their file.
    fn open(
        &self,
        id: Id,
        dwarf: Arc<Dwarf<Slice<'a>>>,
        header: UnitHeader<Slice<'a>>,
        table_base: usize,
    ) -> Option<Unit<'a>> {
        let offset = table_base.checked_add(header.debug_abbrev_offset().0)?;
        let key = Id::new(id.home(), offset);
        let mut tables = lock(&self.cache.abbreviations);
        if !tables.contains_key(&key) {
            if tables.len() == CACHED_ABBREVIATIONS {
                tables.clear();
            }
            tables.insert(key, dwarf.abbreviations(&header).ok()?);
        }
        Some(Unit {
            id,
            inner: open_unit(&dwarf, header, tables[&key].clone())?,
            dwarf,
            base: 0,
        })
    }

    fn open_split(&self, skeleton: u32, start: SplitOffset) -> Option<Unit<'a>> {
        let (file, _) = self.split_file(skeleton)?;
        let listed = file.unit_around(start)?;
        let mut dwarf = file.dwarf(listed);
        dwarf.make_dwo(&self.dwarf);
        let (id, header) = (Id::split(skeleton, start), file.header(start)?);
        let mut unit = self.open(
            id,
            Arc::new(dwarf),
            header,
            listed.base(SectionId::DebugAbbrev),
        )?;
        unit.base = listed.base(SectionId::DebugInfo);
        let skeleton = self.unit(self.skeleton(skeleton)?)?;
        unit.inner.copy_relocated_attributes(&skeleton.inner);
        Some(unit)
    }

    pub fn entry(&self, id: Id) -> Option<Die<'_, 'a>> {
        let unit = self.unit(self.unit_around(id)?)?;
        let offset = UnitOffset(id.offset() - unit.id.offset());
        Some(Die {
            reader: self,
            inner: unit.inner.entry(offset).ok()?,
            unit,
        })
    }

    pub fn reference(&self, unit: &Unit, value: Value) -> Option<Id> {
        let home = unit.id.home();
        Some(match value {
            Value::UnitRef(offset) => Id::new(home, unit.id.offset().checked_add(offset.0)?),
            Value::DebugInfoRef(offset) if home == Home::Types => Id::new(Home::Info, offset.0),
            Value::DebugInfoRef(offset) => Id::new(home, unit.base.checked_add(offset.0)?),
            Value::DebugInfoRefSup(offset) => Id::new(Home::Supplement, offset.0),
            Value::DebugTypesRef(signature) => match home {
                Home::Split { skeleton, .. } => Id::split(
                    skeleton,
                    self.split_file(skeleton)?.0.find_type(signature.0)?,
                ),
                _ => *self.list().by_signature.get(&signature.0)?,
            },
            _ => return None,
        })
    }

    pub fn string(&self, unit: &Unit<'a>, value: Value<'a>) -> Option<&'a [u8]> {
        use gimli::Section;
        let dwarf = &*unit.dwarf;
        // Unlike gimli's, this search for the end is short even if the section has no end.
        let within = |dwarf: &Dwarf<Slice<'a>>, offset: gimli::DebugStrOffset| {
            let rest = dwarf.debug_str.reader().slice().get(offset.0..)?;
            let rest = &rest[..rest.len().min(MAX_NAME)];
            Some(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
        };
        match value {
            Value::DebugStrRef(offset) => within(dwarf, offset),
            Value::DebugStrRefSup(offset) => within(dwarf.sup()?, offset),
            Value::DebugStrOffsetsIndex(index) => {
                within(dwarf, dwarf.string_offset(&unit.inner, index).ok()?)
            }
            _ => {
                let string = dwarf.attr_string(&unit.inner, value).ok()?.slice();
                Some(&string[..string.len().min(MAX_NAME)])
            }
        }
    }
}

impl Unit<'_> {
    pub fn root(&self) -> Id {
        self.id_of(self.inner.header.root_offset())
    }

    pub fn id_of(&self, offset: UnitOffset) -> Id {
        Id::new(self.id.home(), self.id.offset() + offset.0)
    }
}
