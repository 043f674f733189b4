//! The addresses of the NATS servers, and the credentials and TLS options for connecting to them.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use readout_api::ServerUrls;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One or more NATS URLs, separated by commas. Any credentials in them are omitted when they are printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Servers(Vec<ServerAddr>);

impl Servers {
    /// The URLs in their normal form, with any credentials. They parse back to the same `Servers`.
    pub fn urls(&self) -> ServerUrls {
        let urls: Vec<String> = self.0.iter().map(|address| address.clone().into_inner().into()).collect();
        ServerUrls(urls.join(","))
    }

    pub(crate) fn addresses(&self) -> &[ServerAddr] {
        &self.0
    }

    /// Returns the options for connecting. Credentials come from the URL, or else from the environment
    /// variables that the `nats` command reads. Unlike a graph's settings, the environment is never copied
    /// into a run's manifest or onto the web page.
    pub(crate) async fn options(&self) -> Result<ConnectOptions> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let given = self.0.iter().find_map(|url| Some((decode(url.username()?), url.password().map(decode))));
        let given = given.or(variable("NATS_USER").map(|user| (user, variable("NATS_PASSWORD"))));
        let mut options = match given.or(variable("NATS_TOKEN").map(|token| (token, None))) {
            Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
            Some((token, None)) => ConnectOptions::with_token(token),
            None => ConnectOptions::new(),
        };
        if let Some(path) = variable("NATS_CREDS") {
            options = options.credentials_file(&path).await.with_context(|| format!("NATS_CREDS: {path}"))?;
        }
        if let Some(path) = variable("NATS_NKEY") {
            let seed = std::fs::read_to_string(&path).with_context(|| format!("NATS_NKEY: {path}"))?;
            options = options.nkey(seed.trim().to_owned());
        }
        let authority = variable("NATS_CA").map(PathBuf::from);
        let certificate = variable("NATS_CERT").map(PathBuf::from);
        let key = variable("NATS_KEY").map(PathBuf::from);
        if let Some(authority) = authority {
            options = options.add_root_certificates(authority).require_tls(true);
        }
        if certificate.is_some() || key.is_some() {
            let (certificate, key) = certificate.zip(key).context("NATS_CERT and NATS_KEY go together")?;
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok(options)
    }
}

impl FromStr for Servers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if has_unescaped_credentials(text) {
            return Err(
                "a user, password or token must have %2C for a comma, %2F for /, %3F for ? and %23 for #",
            );
        }
        let parse = |url: &str| {
            let address = url.trim().parse::<ServerAddr>().ok();
            address.filter(|address| !address.is_websocket() && !address.host().is_empty())
        };
        let addresses: Option<_> = text.split(',').map(parse).collect();
        addresses
            .map(Self)
            .ok_or("expected nats://HOST:PORT or tls://HOST:PORT, or several with commas between")
    }
}

/// Whether a password has an unescaped delimiter. Part of the password would then be parsed as a host and a
/// port, and be printed and looked up in DNS.
fn has_unescaped_credentials(text: &str) -> bool {
    let urls: Vec<_> = text.split(',').collect();
    let has_path = |url: &&str| {
        let rest = url.split_once("://").map_or(*url, |(_, rest)| rest);
        rest.rsplit_once('@').is_some_and(|(credentials, _)| credentials.contains(['/', '?', '#']))
    };
    let is_split = |pair: &[&str]| {
        pair[0].contains("://") && !pair[0].contains('@') && !pair[1].contains("://") && pair[1].contains('@')
    };
    urls.iter().any(has_path) || urls.windows(2).any(is_split)
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let without_credentials = |address: &ServerAddr| {
            let url = address.clone().into_inner();
            format!("{}://{}:{}", url.scheme(), url.host_str().unwrap_or(""), address.port())
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(without_credentials)).join(","))
    }
}

impl TryFrom<String> for Servers {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Servers> for String {
    fn from(servers: Servers) -> Self {
        servers.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_printed() {
        let servers: Servers = "nats://me:se%2Fcret@a:1,me:secret@b".parse().unwrap();
        assert_eq!(format!("{servers} {servers:?}"), "nats://a:1,nats://b:4222 nats://a:1,nats://b:4222");
        assert_eq!(servers.urls().0.parse(), Ok(servers));
        for url in ["nats://me:12/34@a", "nats://to#ken@a", "me:12?34@a", "nats://me:12,34@a"] {
            assert!(url.parse::<Servers>().unwrap_err().contains("%2F"), "{url}");
        }
    }
}
