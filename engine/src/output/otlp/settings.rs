//! Where profiles go, and OpenTelemetry's environment variables.
//!
//! Headers and parts of a URL may be secrets, so no error quotes them, and nothing here is `Debug`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

const PATH: &str = "/v1development/profiles";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

const SERVICE: &str = "OTEL_SERVICE_NAME";
const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
const CERTIFICATES: &str = "SSL_CERT_FILE";
/// Of each pair, the first that is set counts.
const HEADERS: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
    "OTEL_EXPORTER_OTLP_HEADERS",
];
const TIMEOUT: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_PROFILES_TIMEOUT",
    "OTEL_EXPORTER_OTLP_TIMEOUT",
];

/// The URL that requests are posted to. It displays without its user, password and query.
#[derive(Clone, PartialEq)]
pub(crate) struct Endpoint {
    pub(super) url: String,
    shown: String,
}

impl Endpoint {
    /// Takes a receiver's base URL, or the whole one.
    pub fn parse(text: &str) -> Result<Self, String> {
        let wrong = |what| format!("the URL {what}; it should be like http://127.0.0.1:4318");
        let uri: Uri = (text.trim().parse()).map_err(|_| wrong("is malformed"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(wrong("must start with http:// or https://"));
        };
        let address = authority.as_str().rsplit('@').next().unwrap_or_default();
        if authority.host().is_empty() {
            return Err(wrong("has no host"));
        }
        if address != authority.host() && matches!(authority.port_u16(), None | Some(0)) {
            return Err(wrong("has a port that is not from 1 to 65535"));
        }
        let base = uri.path().trim_end_matches('/').trim_end_matches(PATH);
        let query = uri.query().map(|query| format!("?{query}"));
        Ok(Self {
            url: format!(
                "{scheme}://{authority}{base}{PATH}{}",
                query.unwrap_or_default()
            ),
            shown: format!("{scheme}://{address}{base}{PATH}"),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// The variables that are set and not empty. A mistake in one matters only to a run that pushes.
#[derive(Default)]
pub(crate) struct Variables(BTreeMap<&'static str, OsString>);

pub(crate) struct Settings {
    pub(super) headers: HeaderMap,
    /// For every resource. A later one overrides an earlier one.
    pub(super) attributes: Vec<(String, String)>,
    /// For one request, and for all that wait at the end of the run.
    pub(super) timeout: Duration,
    pub(super) certificates: Option<PathBuf>,
}

impl Variables {
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let names = [SERVICE, ATTRIBUTES, CERTIFICATES].into_iter();
        let names = names.chain(HEADERS).chain(TIMEOUT);
        let set = names.filter_map(|name| Some((name, variable(name)?)));
        Self(set.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn first_of(&self, names: &[&'static str]) -> Option<(&'static str, String)> {
        let value = |name| Some(self.0.get(name)?.to_string_lossy().trim().into());
        names.iter().find_map(|&name| Some((name, value(name)?)))
    }

    /// Reads a list such as `a=1,b=two%20words`.
    fn pairs<T>(
        &self,
        names: &[&'static str],
        convert: impl Fn(&str, &str) -> Option<T>,
    ) -> Result<Vec<T>, String> {
        let (name, list) = self.first_of(names).unwrap_or_default();
        let read = |entry: &str| {
            let (key, value) = entry.split_once('=')?;
            let [key, value] =
                [key, value].map(|it| percent_decode_str(it.trim()).decode_utf8_lossy());
            convert(&key, &value).filter(|_| !key.is_empty())
        };
        let entries = list.split(',').zip(1..);
        let entries = entries.filter(|(entry, _)| !entry.trim().is_empty());
        let malformed = |number| format!("entry {number} of {name} is not a valid NAME=VALUE");
        (entries.map(|(entry, number)| read(entry).ok_or_else(|| malformed(number)))).collect()
    }

    pub fn parse(&self) -> Result<Settings, String> {
        let headers = self.pairs(&HEADERS, |name, value| {
            let mut value = HeaderValue::from_str(value).ok()?;
            value.set_sensitive(true);
            Some((name.parse::<HeaderName>().ok()?, value))
        })?;
        let mut attributes =
            self.pairs(&[ATTRIBUTES], |key, value| Some((key.into(), value.into())))?;
        attributes
            .extend((self.first_of(&[SERVICE])).map(|(_, name)| ("service.name".into(), name)));
        let timeout = self
            .first_of(&TIMEOUT)
            .map(|(name, text)| match text.parse::<u32>() {
                Ok(milliseconds @ 1..) => Ok(Duration::from_millis(milliseconds.into())),
                _ => Err(format!("{name} must be a number of milliseconds above 0")),
            });
        Ok(Settings {
            headers: headers.into_iter().collect(),
            attributes,
            timeout: timeout.transpose()?.unwrap_or(DEFAULT_TIMEOUT),
            certificates: self.0.get(CERTIFICATES).map(PathBuf::from),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_secrets_are_not_shown() {
        for (given, base) in [
            ("http://a:4318", "http://a:4318"),
            ("http://[::1]:4318/", "http://[::1]:4318"),
            ("https://a/otlp", "https://a/otlp"),
            ("http://a/v1development/profiles/", "http://a"),
        ] {
            assert_eq!(Endpoint::parse(given).unwrap().url, format!("{base}{PATH}"));
        }
        let endpoint = Endpoint::parse("https://me:secret@a?key=secret").unwrap();
        assert_eq!(
            endpoint.url,
            format!("https://me:secret@a{PATH}?key=secret")
        );
        assert_eq!(endpoint.to_string(), format!("https://a{PATH}"));
    }
}
