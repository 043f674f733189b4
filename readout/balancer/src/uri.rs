//! An EJFAT URI: `ejfat[s]://TOKEN@HOST:PORT/lb/ID?sync=IP:PORT&data=IP[:PORT[-LAST_PORT]]`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::anyhow;
use percent_encoding::percent_decode_str;
use readout_api::secrets::register_secret;
use url::Url;

/// The variable in which EJFAT's own tools expect the URI.
const VARIABLE: &str = "EJFAT_URI";
const FORM: &str = "must be an EJFAT URI, such as ejfats://TOKEN@HOST:PORT/lb/ID";

/// A load balancer's address, and the token that allows registering with it. It is displayed without the
/// token.
#[derive(Clone)]
pub struct Uri {
    pub(crate) has_tls: bool,
    /// The control plane's `HOST:PORT`.
    pub(crate) server: String,
    pub(crate) balancer_id: String,
    token: Option<String>,
    /// The addresses to which the crates send.
    pub(crate) data: Vec<IpAddr>,
}

/// An error quotes no part of the text, which may be a token in the wrong place.
impl FromStr for Uri {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text.trim()).map_err(|_| FORM)?;
        let has_tls = match url.scheme() {
            "ejfat" => false,
            "ejfats" => true,
            _ => return Err(FORM),
        };
        let host = url.host_str().ok_or(FORM)?;
        let port = url.port().ok_or("needs the control plane's port after its host")?;
        let ["lb", id] = Vec::from_iter(url.path().trim_matches('/').split('/'))[..] else {
            return Err(
                "needs `/lb/ID` after its port; a reservation's URI has it, and an administrator's does not",
            );
        };
        let token = percent_decode_str(url.username()).decode_utf8().map_err(|_| FORM)?;
        if url.password().is_some() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("has a token with a `:`, a space or a character that is not ASCII");
        }
        let address = |text: &str| {
            let text = text.split_once('-').map_or(text, |(first, _last_port)| first);
            let bare = text.trim_matches(['[', ']']).parse();
            bare.or(text.parse().map(|address: SocketAddr| address.ip()))
                .map_err(|_| "has a `data` that is no IP address")
        };
        let data = url.query_pairs().filter(|(key, _)| key == "data").map(|(_, value)| address(&value));
        Ok(Self {
            has_tls,
            server: format!("{host}:{port}"),
            balancer_id: id.to_owned(),
            token: Some(token.into_owned()).filter(|token| !token.is_empty()),
            data: data.collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ejfat{}://{}/lb/{}", if self.has_tls { "s" } else { "" }, self.server, self.balancer_id)
    }
}

impl Uri {
    /// Returns this URI if it has a token, or else `EJFAT_URI`, with the token. From then on that is masked
    /// in the log.
    pub(crate) fn with_token(&self) -> anyhow::Result<(Self, String)> {
        let (uri, token) = self.with_token_given(std::env::var(VARIABLE).ok().as_deref())?;
        register_secret(&token);
        Ok((uri, token))
    }

    /// The variable's token is used only for the variable's own balancer, so that no graph can send it
    /// elsewhere. An error quotes neither URI, since a token without its `@` is read as a part of the host.
    fn with_token_given(&self, variable: Option<&str>) -> anyhow::Result<(Self, String)> {
        if let Some(token) = &self.token {
            return Ok((self.clone(), token.clone()));
        }
        let missing = |why: &str| anyhow!("`balancer` has no `TOKEN@`, and {VARIABLE} {why}");
        let text = variable.ok_or_else(|| missing("is not set; set EJFAT_URI to the reservation's URI"))?;
        let mut other: Self = text.parse().map_err(missing)?;
        if other.to_string() != self.to_string() {
            return Err(missing("differs from it in its scheme, host, port or id"));
        }
        let token = other.token.clone().ok_or_else(|| missing("has none either"))?;
        other.data.extend(&self.data);
        Ok((other, token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservations_uri_is_read_and_shown_without_its_token() {
        let text = " EJFATS://s3%2Fcret@[::1]:18008/lb/36/?sync=192.0.2.9:19531\
                    &data=192.0.2.1&data=[2001:db8::1]:19522\n";
        let uri: Uri = text.parse().unwrap();
        assert_eq!(uri.to_string(), "ejfats://[::1]:18008/lb/36");
        assert_eq!(uri.with_token_given(None).unwrap().1, "s3/cret");
        assert_eq!(uri.data, ["192.0.2.1", "2001:db8::1"].map(|text| text.parse::<IpAddr>().unwrap()));
    }

    #[test]
    fn the_variable_may_have_ranges_of_ports_and_its_mistakes_are_named() {
        let uri: Uri = "ejfat://host:1/lb/1".parse().unwrap();
        let reserved = "ejfat://t@host:1/lb/1?data=127.0.0.1:19522-19523&data=[::1]:19522-19523";
        let (inherited, token) = uri.with_token_given(Some(reserved)).unwrap();
        assert_eq!((inherited.data.len(), &*token), (2, "t"));
        let error = uri.with_token_given(Some("ejfat://t@host/lb/1")).err().unwrap().to_string();
        assert!(error.contains("EJFAT_URI needs the control plane's port"), "{error}");
        let without_at: Uri = "ejfat://secrethost:1/lb/1".parse().unwrap();
        for variable in [None, Some(reserved)] {
            assert!(!without_at.with_token_given(variable).err().unwrap().to_string().contains("secret"));
        }
    }

    #[test]
    fn a_malformed_uri_is_refused_for_its_own_reason() {
        for (text, why) in [
            ("https://t@host:1/lb/1", FORM),
            ("host:1/lb/1", FORM),
            ("ejfat://t@host/lb/1", "port"),
            ("ejfat://t@host:1/", "/lb/ID"),
            ("ejfat://user:t@host:1/lb/1", "token"),
            ("ejfat://t%0A@host:1/lb/1", "token"),
            ("ejfat://t@host:1/lb/1?data=somewhere", "data"),
        ] {
            assert!(text.parse::<Uri>().is_err_and(|error| error.contains(why)), "{text}");
        }
    }

    #[test]
    fn the_variables_token_goes_only_to_the_variables_balancer() {
        let token = |text: &str| {
            text.parse::<Uri>().unwrap().with_token_given(Some("ejfats://t@host:1/lb/1")).ok().map(|it| it.1)
        };
        assert_eq!(token("ejfats://host:1/lb/1").as_deref(), Some("t"));
        assert_eq!(
            ["ejfats://other:1/lb/1", "ejfat://host:1/lb/1", "ejfats://host:2/lb/1"].map(token),
            [None, None, None]
        );
    }
}
