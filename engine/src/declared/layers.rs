//! Containers of one image each have their own view of its files, and the kernel probes the file
//! beneath. So a probe with a site in two views would run twice at each hit.

use std::collections::{HashMap, HashSet};

use tracelua_probes::{FileId, HeldFile, Point};

use super::sites::{ProbeSite, Sites};
use crate::error::Result;
use crate::host::Host;

impl Sites {
    /// Keeps the first of the sites that are one to the kernel.
    pub fn merge_views_of_one_file(&mut self, host: &Host) -> Result<()> {
        let files = self.all.iter().filter_map(|site| match &site.point {
            Point::Uprobe { file, .. } => Some((file.identity, file)),
            _ => None,
        });
        let files: HashMap<FileId, &HeldFile> = files.collect();
        if files.len() < 2 || !files.values().any(|file| file.is_on_overlay()) {
            return Ok(());
        }
        let (runtime, mut inodes) = (host.runtime()?, HashMap::new());
        let size = |file: &HeldFile| file.file.metadata().map_or(0, |it| it.len());
        let sizes = Vec::from_iter(files.values().map(|file| size(file)));
        for ((&identity, file), size) in files.iter().zip(&sizes) {
            if sizes.iter().filter(|&other| other == size).count() > 1 {
                inodes.insert(identity, host.inspector.mapped_inode(&runtime, &file.file)?);
            }
        }
        let mut seen = HashSet::new();
        self.retain(|site: &ProbeSite| match &site.point {
            Point::Uprobe {
                file,
                offset,
                trampoline,
                ..
            } => (inodes.get(&file.identity))
                .is_none_or(|&inode| seen.insert((inode, *offset, *trampoline))),
            _ => true,
        });
        Ok(())
    }
}
