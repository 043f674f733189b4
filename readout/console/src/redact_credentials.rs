//! Removes credentials from URLs before they are shown or stored.

use serde_json::Value;

/// A query parameter is a secret if its name contains one of these words.
const SECRET_NAMES: [&str; 8] = ["auth", "credential", "key", "pass", "pwd", "secret", "sig", "token"];

/// Returns `text` with `user:password@` or `token@` removed from every URL, and with `***` in place of each
/// secret query parameter's value.
pub fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| c.is_whitespace() || "\"`".contains(c)).unwrap_or(piece.len());
        clean += "://";
        clean += &without_query_secrets(without_user(&piece[..end]));
        clean += &piece[end..];
    }
    clean
}

/// Applies [`without_credentials`] to every string in a tree of settings.
pub fn remove_credentials(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_credentials(text),
        Value::Array(items) => items.iter_mut().for_each(remove_credentials),
        Value::Object(table) => {
            if let Some(Value::String(servers)) = table.get_mut("nats") {
                *servers = Vec::from_iter(servers.split(',').map(server_without_credentials)).join(",");
            }
            table.values_mut().for_each(remove_credentials);
        }
        _ => {}
    }
}

/// Returns a TOML parser's error message on one line, without the source line that it quotes, which could
/// hold a secret.
pub fn without_quoted_line(message: &str) -> String {
    let is_quote =
        |line: &str| line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|');
    Vec::from_iter(message.lines().filter(|line| !is_quote(line))).join(": ")
}

/// Removes the credentials from a NATS server's URL, which needs no scheme and may have any character in its
/// password.
fn server_without_credentials(url: &str) -> String {
    let Some((before, host)) = url.rsplit_once('@') else { return url.to_owned() };
    before.split_once("://").map_or(host.to_owned(), |(scheme, _)| format!("{scheme}://{host}"))
}

/// Removes `user:password@` or `token@` from `url`, which is the part of a URL after `://`.
fn without_user(url: &str) -> &str {
    let authority = url.split(['/', '?', '#']).next().unwrap_or(url);
    // If the text after the last colon is not a port, it is the start of a password that has an unescaped
    // `/`, `?` or `#` in it.
    let has_unescaped_password =
        authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let at = if has_unescaped_password && !authority.ends_with(']') {
        url.rfind('@')
    } else {
        authority.rfind('@')
    };
    at.map_or(url, |at| &url[at + 1..])
}

fn without_query_secrets(url: &str) -> String {
    let Some((base, query)) = url.split_once('?') else { return url.to_owned() };
    let is_secret = |name: &str| SECRET_NAMES.iter().any(|part| name.to_lowercase().contains(part));
    let hide = |parameter: &str| match parameter.split_once('=') {
        Some((name, _)) if is_secret(name) => format!("{name}=***"),
        _ => parameter.to_owned(),
    };
    format!("{base}?{}", Vec::from_iter(query.split('&').map(hide)).join("&"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_removed_and_nothing_else_changes() {
        for (text, clean) in [
            ("nats://shift:se%40cret@a:4222,tls://token@b", "nats://a:4222,tls://b"),
            ("`psql postgres://me:p@ss'word@db/runs` has ended", "`psql postgres://db/runs` has ended"),
            ("\"amqp://me:a/b#c@[::1]:5672/\"", "\"amqp://[::1]:5672/\""),
            ("https://h/x?run=7&API_Key=abc&b and more", "https://h/x?run=7&API_Key=***&b and more"),
        ] {
            assert_eq!(without_credentials(text), clean);
            assert_eq!(without_credentials(clean), clean);
        }
        for text in ["tcp://[::1]:7001-7004 for me@lab", "https://h:80/tool@v1", "http://[::1]/a@b", "://"] {
            assert_eq!(without_credentials(text), text);
        }
        let mut settings =
            json!({ "a": [{ "nats": "me:two words@a:1,nats://me:\"@b" }], "b": ["x://t@h", 1] });
        remove_credentials(&mut settings);
        assert_eq!(settings, json!({ "a": [{ "nats": "a:1,nats://b" }], "b": ["x://h", 1] }));
    }
}
