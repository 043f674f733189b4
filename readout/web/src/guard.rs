//! Who may use the page. docs/page.md has the rules.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use readout_appliance::exit::UsageError;

const TOKEN: &str = "READOUT_TOKEN";
const MIN_TOKEN_BYTES: usize = 12;

/// The plots set styles of their own, and make pictures to download.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'";

pub struct Guard {
    /// A name could be a stranger's that resolves to us. An address could not.
    names: Vec<String>,
    is_loopback: bool,
    token: Option<String>,
}

impl Guard {
    pub fn new(address: IpAddr, hosts: &[String]) -> Result<Self, UsageError> {
        let token = std::env::var(TOKEN).ok();
        if token.as_ref().is_some_and(|token| {
            token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(UsageError(format!(
                "{TOKEN} must be at least {MIN_TOKEN_BYTES} ASCII characters, with no spaces"
            )));
        }
        let own = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let names = hosts.iter().cloned().chain(own).chain(["localhost".to_owned()]).collect();
        Ok(Self { names, is_loopback: address.is_loopback(), token })
    }

    /// The end of the line that gives the page's address.
    pub fn advice(&self) -> String {
        if self.is_loopback || self.token.is_some() {
            String::new()
        } else {
            format!(" (to watch only: a change needs {TOKEN} to be set)")
        }
    }

    fn admit(&self, headers: &HeaderMap, is_change: bool) -> Result<(), (StatusCode, String)> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
        let host = text(header::HOST).unwrap_or("");
        let is_ours = |name: &str| {
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        if !host.parse::<Authority>().is_ok_and(|authority| is_ours(authority.host())) {
            return Err((
                StatusCode::FORBIDDEN,
                "this is not one of the page's names; use its address, or add the name to http.hosts"
                    .to_owned(),
            ));
        }
        if text(header::ORIGIN).is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, theirs)| !theirs.eq_ignore_ascii_case(host))
        }) {
            return Err((StatusCode::FORBIDDEN, "another site may not use this page".to_owned()));
        }
        let given = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or("");
        match &self.token {
            _ if !is_change => Ok(()),
            Some(token) if is_same(token, given) => Ok(()),
            Some(_) => Err((StatusCode::UNAUTHORIZED, format!("a change needs the appliance's {TOKEN}"))),
            None if self.is_loopback => Ok(()),
            None => Err((
                StatusCode::FORBIDDEN,
                format!("the page is only for watching, since {TOKEN} was not set"),
            )),
        }
    }
}

/// Takes as long however much of the token is right.
fn is_same(token: &str, given: &str) -> bool {
    token.len() == given.len()
        && token.bytes().zip(given.bytes()).fold(0, |bits, (a, b)| std::hint::black_box(bits | a ^ b)) == 0
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.admit(request.headers(), !request.method().is_safe()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => (status, why + "\n").into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
