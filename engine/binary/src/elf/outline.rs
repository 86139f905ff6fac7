//! What a frame remembers of its file, which may be closed by the time that the frame is saved.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tracelua_abi::FileId;

use super::{Binary, Segment};

pub struct Outline {
    /// That of the binary which it was taken from.
    pub id: u32,
    pub path: PathBuf,
    pub build_id: Option<Box<[u8]>>,
    pub segments: Box<[Segment]>,
    pub identity: FileId,
    /// Size and time of the last change.
    version: (u64, Option<std::time::SystemTime>),
}

/// Whether they are of one file, however often it was opened.
impl PartialEq for Outline {
    fn eq(&self, other: &Self) -> bool {
        (self.identity, self.version, &self.build_id)
            == (other.identity, other.version, &other.build_id)
    }
}

impl Outline {
    /// Of one mapping that a saved profile describes. `id` tells it from the profile's others.
    pub fn of_mapping(id: u32, path: PathBuf, build_id: Option<Box<[u8]>>, at: Segment) -> Self {
        Self {
            id,
            path,
            build_id,
            segments: [at].into(),
            identity: FileId {
                device: 0,
                subvolume: 0,
                inode: id.into(),
            },
            version: (0, None),
        }
    }
}

impl Binary {
    pub fn outline(&self) -> Arc<Outline> {
        let make = || {
            Arc::new(Outline {
                id: self.id,
                path: self.path.clone(),
                build_id: self.build_id().map(Box::from),
                segments: self.segments().into(),
                identity: self.identity(),
                version: (self.source.size(), self.source.metadata.modified().ok()),
            })
        };
        self.cached::<OnceLock<_>>().get_or_init(make).clone()
    }
}
