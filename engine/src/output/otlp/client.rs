//! One attempt to send a request, and what OTLP says to make of the answer.

use std::io::Read;
use std::time::{Duration, SystemTime};

use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Response};

use super::{Endpoint, Settings, proto};
use crate::output::escape;

const PROTOBUF: &str = "application/x-protobuf";
/// In bytes: how much of an answer is read.
const LONGEST_ANSWER: u64 = 64 << 10;
/// In characters: how much of the receiver's message is shown.
const LONGEST_MESSAGE: usize = 200;

pub(super) enum Outcome {
    Accepted {
        warning: Option<String>,
    },
    /// The request must not be sent again.
    Refused {
        cause: String,
    },
    /// It may be, after the delay if the receiver has named one.
    Failed {
        cause: String,
        delay: Option<Duration>,
    },
}

pub(super) struct Client {
    agent: ureq::Agent,
    url: String,
    headers: HeaderMap,
    /// The words of the headers' values, longest first.
    secrets: Vec<String>,
}

impl Client {
    pub fn new(endpoint: &Endpoint, settings: Settings) -> Self {
        let config =
            tracelua_binary::http::client_for(&endpoint.to_string(), settings.certificates)
                .timeout_global(Some(settings.timeout))
                .http_status_as_error(false)
                // The headers are for this receiver alone.
                .max_redirects(0);
        let mut headers = settings.headers;
        let values = headers.values().map(HeaderValue::as_bytes);
        let words = values.flat_map(|value| value.split(u8::is_ascii_whitespace));
        let words = words.filter(|word| !word.is_empty());
        let mut secrets = Vec::from_iter(words.map(|word| escape::line(word).into_owned()));
        secrets.sort_by_key(|word| std::cmp::Reverse(word.len()));
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        Self {
            agent: config.build().into(),
            url: endpoint.url.clone(),
            headers,
            secrets,
        }
    }

    pub fn post(&self, body: &[u8]) -> Outcome {
        let mut request = self.agent.post(&self.url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let cause = match request.send(body) {
            Ok(response) => return self.judge(response),
            Err(ureq::Error::Timeout(_)) => "it did not answer in time".into(),
            Err(error) => error.into_io().to_string(),
        };
        Outcome::Failed { cause, delay: None }
    }

    fn judge(&self, response: Response<ureq::Body>) -> Outcome {
        let (head, body) = response.into_parts();
        let is_protobuf = body.mime_type() == Some(PROTOBUF);
        let is_page = body.mime_type() == Some("text/html");
        let mut answer = Vec::new();
        // The status decides, even if the rest is cut off.
        let _ = (body.into_reader().take(LONGEST_ANSWER)).read_to_end(&mut answer);
        if head.status.is_success() && is_page {
            let cause = "it answered with a web page, so it is no OTLP receiver".into();
            return Outcome::Refused { cause };
        }
        if head.status.is_success() {
            let response = proto::Response::decode(&answer[..]).unwrap_or_default();
            let partial = response.partial_success.unwrap_or_default();
            let message = self.quote(partial.message.as_bytes());
            return match partial.rejected_profiles {
                ..=0 => Outcome::Accepted {
                    warning: (!message.is_empty()).then(|| format!("it warns{message}")),
                },
                count => Outcome::Refused {
                    cause: format!("it rejected the samples of {count} of the processes{message}"),
                },
            };
        }
        if is_protobuf {
            answer = (proto::Status::decode(&answer[..])
                .unwrap_or_default()
                .message)
                .into();
        } else if is_page {
            answer.clear();
        }
        let cause = format!("it answered {}{}", head.status, self.quote(&answer));
        match head.status.as_u16() {
            429 | 502..=504 => Outcome::Failed {
                cause,
                delay: head.headers.get(RETRY_AFTER).and_then(delay_in),
            },
            _ => Outcome::Refused { cause },
        }
    }

    /// A receiver's message after a colon, or nothing. It may repeat the headers that it was sent.
    fn quote(&self, message: &[u8]) -> String {
        let mut text = escape::line(message.trim_ascii()).into_owned();
        // No escaped text has a newline, so no secret is looked for in the mark of another.
        for secret in &self.secrets {
            text = text.replace(secret, "\n");
        }
        let text: String = text.chars().take(LONGEST_MESSAGE).collect();
        match text.is_empty() {
            true => text,
            false => format!(": {}", text.replace('\n', "***")),
        }
    }
}

/// Reads `Retry-After`, which is seconds or a date.
fn delay_in(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).ok();
    let seconds = text.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| until(httpdate::parse_http_date(text).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |text: &str| delay_in(&text.parse().unwrap()).map(|it| it.as_secs());
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert_eq!((delay("120"), delay("soon")), (Some(120), None));
        assert!((80_000..=86_400).contains(&delay(&tomorrow).unwrap()));
    }
}
