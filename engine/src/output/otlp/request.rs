//! A snapshot as a request: one resource for each process, with one profile.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::dictionary::Dictionary;
use super::proto::{self, AnyValue};
use super::{Settings, random};
use crate::Datum;
use crate::output::metrics::identifier;
use crate::output::origin::{container_of, host_name};
use crate::output::profile::{program_of, unit};
use crate::output::{AggregationKind as Kind, Row, Snapshot, escape, text};

/// Says why a snapshot is not a profile, if it is not.
pub(crate) fn check(snapshot: &Snapshot) -> Result<(), String> {
    if !matches!(snapshot.kind(), Kind::Count | Kind::Sum) {
        let kind = snapshot.kind().name();
        return Err(format!(
            "a profile's values are added up, so it must be a count or a sum, not {kind}()"
        ));
    }
    let rows = snapshot.rows();
    if !rows.is_empty() && rows.iter().all(|row| row.stacks().is_empty()) {
        return Err("none of the aggregation's keys is a stack".into());
    }
    Ok(())
}

/// The body of a request, compressed.
pub(crate) fn encode(snapshot: &Snapshot, settings: &Settings) -> io::Result<Vec<u8>> {
    let (mut dictionary, host) = (Dictionary::default(), host_name());
    let resources = by_process(snapshot).into_iter().map(|(process, rows)| {
        let scope = proto::Scope {
            name: "tracelua".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        proto::ResourceProfiles {
            resource: Some(process.resource(&host, settings)),
            scopes: vec![proto::ScopeProfiles {
                scope: Some(scope),
                profiles: vec![profile(snapshot, &rows, &mut dictionary)],
            }],
        }
    });
    let request = proto::Request {
        resources: resources.collect(),
        dictionary: Some(dictionary.finish()),
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&request.encode_to_vec())?;
    gzip.finish()
}

/// What is known of the process that a row is from.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Process<'a> {
    pid: Option<i64>,
    container: Option<String>,
    program: Option<&'a Path>,
}

fn by_process(snapshot: &Snapshot) -> BTreeMap<Process<'_>, Vec<&Row>> {
    let index_of = |label| snapshot.header.labels.iter().position(|it| it == label);
    let (pid_index, container_index) = (index_of("pid"), index_of("container"));
    let pid_of = |row: &Row| match row.keys.get(pid_index?)? {
        Datum::Integer(pid) => Some(*pid),
        _ => None,
    };
    let subject = snapshot.origin.subject.as_deref();
    let target_pid = subject.and_then(|it| it.pid).map(i64::from);
    let target_program = subject.and_then(|it| it.program.as_deref());
    let target_container = subject.and_then(|it| it.container.clone());

    // For the rows whose own frames are all in libraries, in the kernel or interpreted.
    let mut programs = BTreeMap::from_iter(target_program.map(|path| (target_pid, path)));
    for row in snapshot.rows().iter().rev() {
        if let (Some(pid), Some((path, _))) = (pid_of(row), program_of(row)) {
            programs.insert(Some(pid), path);
        }
    }

    let (mut processes, mut containers) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for row in snapshot.rows() {
        let program = program_of(row).map(|(path, _)| path);
        // The target's children may run other programs.
        let may_be_target =
            program.is_none_or(|path| path.file_name() == target_program.and_then(Path::file_name));
        let pid = pid_of(row).or(target_pid.filter(|_| may_be_target));
        let container = match (container_index, pid) {
            (Some(index), _) => {
                (row.keys.get(index).filter(|key| **key != Datum::Nil)).map(text::key)
            }
            (None, Some(other)) if pid != target_pid => {
                let look_up = || container_of(other.try_into().ok()?);
                containers.entry(other).or_insert_with(look_up).clone()
            }
            (None, _) => target_container.clone(),
        };
        let process = Process {
            pid,
            container,
            program: program.or_else(|| programs.get(&pid).copied()),
        };
        processes.entry(process).or_default().push(row);
    }
    processes
}

impl Process<'_> {
    fn resource(&self, host: &str, settings: &Settings) -> proto::Resource {
        let text = |text: &OsStr| escape::line(text.as_bytes()).into_owned();
        let name = self.program.and_then(Path::file_name).map(text);
        // The conventions' name for a service that nobody has named.
        let service = match &name {
            Some(name) => format!("unknown_service:{name}"),
            None => "unknown_service".into(),
        };
        let path = self.program.map(|path| text(path.as_os_str()));
        let found = [
            ("service.name", Some(AnyValue::of_text(service))),
            ("host.name", Some(AnyValue::of_text(host))),
            ("process.pid", self.pid.map(AnyValue::of_integer)),
            ("process.executable.name", name.map(AnyValue::of_text)),
            ("process.executable.path", path.map(AnyValue::of_text)),
            (
                "container.id",
                self.container.clone().map(AnyValue::of_text),
            ),
        ];
        let found = (found.into_iter()).filter_map(|(key, value)| Some((key, value?)));
        let given = settings.attributes.iter();
        let given = given.map(|(key, value)| (key.as_str(), AnyValue::of_text(value)));
        let attributes = BTreeMap::from_iter(found.chain(given)).into_iter();
        let attributes = attributes.map(|(key, value)| proto::KeyValue {
            key: key.into(),
            value: Some(value),
        });
        proto::Resource {
            attributes: attributes.collect(),
        }
    }
}

fn profile(snapshot: &Snapshot, rows: &[&Row], dictionary: &mut Dictionary) -> proto::Profile {
    let mut value_type = |name: &str, unit: &str| proto::ValueType {
        name: dictionary.string(name),
        unit: dictionary.string(unit),
    };
    // Receivers know a CPU profile by these very names, and make metrics' names of any others.
    let (sample_type, period_type) = match snapshot.origin.cpu_period {
        Some(_) => (
            value_type("samples", "count"),
            value_type("cpu", "nanoseconds"),
        ),
        None => {
            let name = Some(identifier(snapshot.name())).filter(|name| !name.is_empty());
            let own = value_type(name.as_deref().unwrap_or("events"), unit(snapshot));
            (own.clone(), own)
        }
    };
    let dropped = (snapshot.dropped > 0).then(|| AnyValue::of_integer(snapshot.dropped as i64));
    let dropped = dropped.map(|count| dictionary.attribute("tracelua.dropped_updates", count));
    let samples = rows.iter().map(|row| sample(snapshot, row, dictionary));
    proto::Profile {
        sample_type: Some(sample_type),
        samples: samples.collect(),
        time_unix_nano: snapshot.start().as_nanos() as u64,
        duration_nano: snapshot.duration().as_nanos() as u64,
        period_type: Some(period_type),
        period: snapshot.origin.cpu_period.unwrap_or(1),
        id: [random(), random()].map(u64::to_le_bytes).concat(),
        attributes: dropped.into_iter().collect(),
    }
}

fn sample(snapshot: &Snapshot, row: &Row, dictionary: &mut Dictionary) -> proto::Sample {
    // A sample may have each key only once, and labels may repeat.
    let mut attributes = BTreeMap::new();
    for (index, key) in row.plain_keys() {
        let label = snapshot.label(index);
        let name = match (label.as_str(), key) {
            (_, Datum::Nil) | ("pid", Datum::Integer(_)) | ("container", _) => continue,
            ("tid", _) => "thread.id".into(),
            ("comm", _) => "thread.name".into(),
            _ => label,
        };
        let value = match *key {
            Datum::Integer(integer) => AnyValue::of_integer(integer),
            Datum::Boolean(boolean) => AnyValue {
                boolean: Some(boolean),
                ..AnyValue::default()
            },
            _ => AnyValue::of_text(text::key(key)),
        };
        attributes.entry(name).or_insert(value);
    }
    let attributes = attributes.into_iter();
    proto::Sample {
        stack: dictionary.stack(row),
        attributes: (attributes.map(|(key, value)| dictionary.attribute(&key, value))).collect(),
        values: vec![row.value],
    }
}
