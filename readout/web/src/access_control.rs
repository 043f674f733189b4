//! Decides which HTTP requests are allowed, by their `Host`, their `Origin` and their token. docs/page.md has
//! the rules.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use readout_appliance::exit_codes::UsageError;

const TOKEN_VARIABLE: &str = "READOUT_TOKEN";
const MIN_TOKEN_BYTES: usize = 12;

/// The page's content security policy. Inline styles and `data:` and `blob:` images are allowed because
/// Plotly needs them to draw plots and to save them as pictures.
const CONTENT_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; \
                              img-src 'self' data: blob:; frame-ancestors 'none'";

pub struct AccessPolicy {
    /// The names that a request's `Host` may have. Any other name could belong to an attacker who has pointed
    /// it at this machine (DNS rebinding). An IP address is always allowed, since it cannot be redirected in
    /// that way.
    host_names: Vec<String>,
    is_loopback: bool,
    token: Option<String>,
}

impl AccessPolicy {
    pub fn new(address: IpAddr, hosts: &[String]) -> Result<Self, UsageError> {
        let token = std::env::var(TOKEN_VARIABLE).ok();
        if token.as_ref().is_some_and(|token| {
            token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(UsageError(format!(
                "{TOKEN_VARIABLE} must be at least {MIN_TOKEN_BYTES} ASCII characters, with no spaces"
            )));
        }
        let host_name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let host_names = hosts.iter().cloned().chain(host_name).chain(["localhost".to_owned()]).collect();
        Ok(Self { host_names, is_loopback: address.is_loopback(), token })
    }

    /// If the page will refuse every change, returns a remark that says so, to be logged after the page's
    /// address. Otherwise returns an empty string.
    pub fn read_only_notice(&self) -> String {
        if self.is_loopback || self.token.is_some() {
            String::new()
        } else {
            format!(" (to watch only: a change needs {TOKEN_VARIABLE} to be set)")
        }
    }

    fn admit(&self, headers: &HeaderMap, is_change: bool) -> Result<(), (StatusCode, String)> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
        let host = text(header::HOST).unwrap_or("");
        let is_allowed_host = |name: &str| {
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.host_names.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
        };
        if !host.parse::<Authority>().is_ok_and(|authority| is_allowed_host(authority.host())) {
            return Err((
                StatusCode::FORBIDDEN,
                "this is not one of the page's names; use its address, or add the name to http.hosts"
                    .to_owned(),
            ));
        }
        if text(header::ORIGIN).is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, origin_host)| !origin_host.eq_ignore_ascii_case(host))
        }) {
            return Err((StatusCode::FORBIDDEN, "another site may not use this page".to_owned()));
        }
        let given = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or("");
        match &self.token {
            _ if !is_change => Ok(()),
            Some(token) if constant_time_eq(token, given) => Ok(()),
            Some(_) if given.is_empty() => {
                Err((StatusCode::UNAUTHORIZED, format!("a change needs the appliance's {TOKEN_VARIABLE}")))
            }
            Some(_) => Err((
                StatusCode::UNAUTHORIZED,
                format!("the token is wrong: it is not the appliance's {TOKEN_VARIABLE}"),
            )),
            None if self.is_loopback => Ok(()),
            None => Err((
                StatusCode::FORBIDDEN,
                format!("the page is only for watching, since {TOKEN_VARIABLE} was not set"),
            )),
        }
    }
}

/// Compares two tokens in a time that does not reveal how much of `given` is right.
fn constant_time_eq(token: &str, given: &str) -> bool {
    token.len() == given.len()
        && token.bytes().zip(given.bytes()).fold(0, |bits, (a, b)| std::hint::black_box(bits | a ^ b)) == 0
}

/// The middleware that refuses requests that the policy does not allow, and adds security headers to every
/// response.
pub async fn enforce(State(policy): State<Arc<AccessPolicy>>, request: Request, next: Next) -> Response {
    let mut response = match policy.admit(request.headers(), !request.method().is_safe()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => (status, why + "\n").into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
