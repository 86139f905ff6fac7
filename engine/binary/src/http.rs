//! The settings that all of tracelua's HTTP clients share.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// A client that trusts the authorities in a PEM file, and uses the environment's proxy unless
/// the URL is on loopback.
pub fn client_for(url: &str, certificates: Option<PathBuf>) -> ConfigBuilder<AgentScope> {
    // The provider is ours alone: the process-wide default belongs to the host.
    #[expect(deprecated, reason = "the post-quantum provider is a large C library")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let host = url.split('/').nth(2).unwrap_or_default();
    let is_loopback = ["127.0.0.1", "[::1]", "localhost"]
        .contains(&host.rsplit_once(':').map_or(host, |(name, _port)| name));
    ureq::Agent::config_builder()
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback))
        .tls_config(tls.root_certs(trusted_roots(certificates)).build())
        .user_agent(concat!("tracelua/", env!("CARGO_PKG_VERSION")))
}

/// The system's authorities, which include a company's own; failing that, the built-in ones.
fn trusted_roots(chosen: Option<PathBuf>) -> RootCerts {
    let usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
    ];
    let mut paths = chosen.into_iter().chain(usual.map(PathBuf::from));
    let bundle = paths
        .find_map(|path| fs::read(path).ok())
        .unwrap_or_default();
    let roots = ureq::tls::parse_pem(&bundle).map_while(Result::ok);
    let roots: Vec<Certificate> = roots
        .filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        })
        .collect();
    match roots.is_empty() {
        true => RootCerts::WebPki,
        false => RootCerts::new_with_certs(&roots),
    }
}
