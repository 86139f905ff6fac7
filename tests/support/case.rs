//! The contents of a `case.toml`. tests/README.md describes each key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

pub fn cases_folder() -> PathBuf {
    super::repo().join("tests/cases")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// `TOPIC/NAME`.
    #[serde(skip)]
    pub name: String,
    pub build: Option<String>,
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default)]
    pub slow: bool,
    #[serde(default, rename = "check")]
    pub checks: Vec<Check>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    pub name: Option<String>,
    pub needs: Vec<String>,
    pub slow: bool,
    pub alone: bool,

    pub flags: Vec<String>,
    pub lua: Option<String>,
    pub script: Option<String>,
    pub args: Vec<String>,
    pub run: Option<Strings>,
    pub shell: Option<String>,
    pub stdin: String,
    pub env: BTreeMap<String, String>,
    pub many_sites: bool,

    pub status: i32,
    pub expect: Option<Vec<String>>,
    pub contains: Strings,
    pub lacks: Strings,
    pub prints: Option<String>,
    pub stdout: Strings,
    pub stderr: Strings,
    pub stderr_lines: Option<usize>,
}

/// A list, of which a single string is the short form.
#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Default for Strings {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Strings {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

impl Case {
    pub fn load(name: &str) -> Result<Self, String> {
        let path = cases_folder().join(name).join("case.toml");
        let fault = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
        let text = std::fs::read_to_string(&path).map_err(|error| fault(&error))?;
        let case = toml::from_str(&text).map_err(|error| fault(&error))?;
        Ok(Self {
            name: name.into(),
            ..case
        })
    }

    /// The names of all cases, sorted.
    pub fn names() -> Vec<String> {
        let folders = |path: PathBuf| {
            let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
            entries.filter(|path| path.is_dir())
        };
        let mut names: Vec<String> = folders(cases_folder())
            .flat_map(folders)
            .map(|path| {
                path.strip_prefix(cases_folder())
                    .unwrap()
                    .display()
                    .to_string()
            })
            .collect();
        names.sort();
        names
    }
}
