//! A debuginfod client that shares its settings and cache with gdb and elfutils.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use super::open::Root;
use crate::http;
use crate::report::Reporter;

/// How long "no server has it" is believed.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

pub(super) struct Debuginfod {
    servers: Vec<Server>,
    cache: Option<PathBuf>,
    certificates: Option<PathBuf>,
    /// For a server to begin its answer.
    patience: Duration,
    longest_download: Duration,
    largest_download: u64,
}

struct Server {
    url: String,
    /// The policy before it in `DEBUGINFOD_URLS`, if that asks for signatures to be checked.
    ima_policy: Option<String>,
    /// It has failed once, and would cost every further file the same wait.
    is_down: AtomicBool,
}

impl Debuginfod {
    pub fn from_settings(setting: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let text = |name| setting(name)?.into_string().ok();
        let number = |name, default| {
            let value = text(name).and_then(|value| value.parse::<u32>().ok());
            value.filter(|&value| value > 0).map_or(default, u64::from)
        };
        let path = |name| setting(name).filter(|s| !s.is_empty()).map(PathBuf::from);
        let urls = text("DEBUGINFOD_URLS")?;
        let (mut servers, mut ima_policy) = (Vec::new(), None);
        for word in urls.split_whitespace() {
            if word.starts_with("ima:") {
                ima_policy = (word != "ima:ignore").then(|| word.to_owned());
            } else if word.contains("://") {
                servers.push(Server {
                    url: word.trim_end_matches('/').into(),
                    ima_policy: ima_policy.clone(),
                    is_down: AtomicBool::new(false),
                });
            }
        }
        let client = Self {
            servers,
            cache: path("DEBUGINFOD_CACHE_PATH")
                .or_else(|| Some(path("XDG_CACHE_HOME")?.join("debuginfod_client")))
                .or_else(|| Some(path("HOME")?.join(".cache/debuginfod_client"))),
            certificates: path("SSL_CERT_FILE"),
            patience: Duration::from_secs(number("DEBUGINFOD_TIMEOUT", 10)),
            longest_download: Duration::from_secs(number("DEBUGINFOD_MAXTIME", 300)),
            largest_download: number("DEBUGINFOD_MAXSIZE", 4 << 30),
        };
        (!client.servers.is_empty()).then_some(client)
    }

    /// Gets the debug file of a build id. Only what `accept` takes is cached.
    pub fn fetch<T>(
        &self,
        build_id: &str,
        name: &str,
        reporter: &Reporter,
        accept: &dyn Fn(File, PathBuf) -> Option<T>,
    ) -> Option<T> {
        let folder = self.cache.as_ref().map(|cache| cache.join(build_id));
        let cached = folder.as_ref().map(|folder| folder.join("debuginfo"));
        if let Some(path) = &cached
            && let Ok(file) = Root::default().open(path)
        {
            if is_recent_miss(&file) {
                return None;
            }
            if let Some(found) = accept(file, path.clone()) {
                return Some(found);
            }
        }

        let _progress = reporter.progress(format!("downloading debug info for {name}"));
        let mut misses = 0;
        for server in &self.servers {
            if server.is_down.load(Ordering::Relaxed) {
                continue;
            }
            let host = server.url.rsplit('@').next().unwrap_or_default();
            if let Some(policy) = &server.ima_policy {
                reporter.warn(format!(
                    "{host} is not asked for debug info: DEBUGINFOD_URLS has {policy} for it, and \
                     tracelua cannot check IMA signatures; fetch files with debuginfod-find, whose \
                     cache is read, or put ima:ignore before the server"
                ));
                continue;
            }
            let url = format!("{}/buildid/{build_id}/debuginfo", server.url);
            let problem = match self.download(server, &url, folder.as_deref()) {
                Ok(None) => {
                    misses += 1;
                    continue;
                }
                Ok(Some(download)) => {
                    let path = cached.clone().unwrap_or_else(|| url.into());
                    match download.reopen().ok().and_then(|file| accept(file, path)) {
                        Some(found) => {
                            keep(download, cached.as_deref());
                            return Some(found);
                        }
                        None => "it sent another file".into(),
                    }
                }
                Err(error) => error.to_string(),
            };
            reporter.warn(format!(
                "cannot get debug info for {name} from {host}: {problem}; check or unset DEBUGINFOD_URLS"
            ));
        }
        if misses == self.servers.len()
            && let Ok(empty) = scratch_file(folder.as_deref())
        {
            keep(empty, cached.as_deref());
        }
        None
    }

    /// `None` if the server does not have the file.
    fn download(
        &self,
        server: &Server,
        url: &str,
        folder: Option<&Path>,
    ) -> io::Result<Option<tempfile::NamedTempFile>> {
        let give_up = |error| {
            server.is_down.store(true, Ordering::Relaxed);
            error
        };
        let response = match self.agent(url).get(url).call() {
            Ok(response) => response,
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            Err(error) => return Err(give_up(error.into_io())),
        };
        let mut body = response
            .into_body()
            .into_reader()
            .take(self.largest_download + 1);
        let mut download = scratch_file(folder)?;
        if io::copy(&mut body, &mut download).map_err(give_up)? > self.largest_download {
            let limit = self.largest_download;
            let why = format!("the file is larger than DEBUGINFOD_MAXSIZE ({limit} bytes)");
            return Err(io::Error::other(why));
        }
        download.flush()?;
        Ok(Some(download))
    }

    fn agent(&self, url: &str) -> ureq::Agent {
        http::client_for(url, self.certificates.clone())
            .timeout_resolve(Some(self.patience))
            .timeout_connect(Some(self.patience))
            .timeout_send_request(Some(self.patience))
            .timeout_recv_response(Some(self.patience))
            .timeout_recv_body(Some(self.longest_download))
            .build()
            .into()
    }
}

/// An empty file in the cache records that no server had the build id.
fn is_recent_miss(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| {
        let age = metadata
            .modified()
            .map(|at| SystemTime::now().duration_since(at));
        metadata.len() == 0 && matches!(age, Ok(Ok(age)) if age < MISS_LIFETIME)
    })
}

fn scratch_file(folder: Option<&Path>) -> io::Result<tempfile::NamedTempFile> {
    let in_cache = folder.and_then(|folder| {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created
            .and_then(|()| tempfile::NamedTempFile::new_in(folder))
            .ok()
    });
    in_cache.map_or_else(tempfile::NamedTempFile::new, Ok)
}

fn keep(file: tempfile::NamedTempFile, path: Option<&Path>) {
    // A cache that cannot be written costs only another download.
    if let Some(path) = path {
        drop(file.persist(path));
    }
}
