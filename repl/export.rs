//! `-o` with the name of a format that holds one aggregation, such as `cpu.svg`.

use std::path::{Path, PathBuf};

use tracelua_engine::{Output, Snapshot, Value};

use crate::failure::Failure;

const ENDINGS: [&str; 4] = [".svg", ".folded", ".pb.gz", ".csv"];

pub struct Export {
    path: PathBuf,
    is_written: bool,
    failure: Option<Failure>,
}

impl Export {
    /// `None` if the name is that of an ordinary file.
    pub fn named(path: &Path) -> Result<Option<Self>, Failure> {
        let name = path.to_string_lossy().to_lowercase();
        if !ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            return Ok(None);
        }
        Snapshot::check_path(path)?;
        Ok(Some(Self {
            path: path.into(),
            is_written: false,
            failure: None,
        }))
    }

    /// Saves the first aggregation that is printed. Whatever it does not take is still shown.
    pub fn takes(&mut self, item: &Output) -> bool {
        let snapshot = match item {
            Output::Result(snapshot) => snapshot,
            Output::Values(values) => match &values[..] {
                [Value::Aggregation(snapshot)] => snapshot,
                _ => return false,
            },
            _ => return false,
        };
        if self.is_written {
            return false;
        }
        self.failure = snapshot.save(&self.path).err().map(Failure::from);
        self.is_written = self.failure.is_none();
        self.is_written
    }

    pub fn close(self) -> Result<(), Failure> {
        let path = self.path.display();
        let unwritten = || {
            Failure::error(format!(
                "{path} was not written: its format holds an aggregation, and none was printed"
            ))
        };
        if self.is_written {
            Ok(())
        } else {
            Err(self.failure.unwrap_or_else(unwritten))
        }
    }
}
