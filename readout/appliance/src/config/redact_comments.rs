//! Removes credentials from the comments of a graph's file, before the file is sent to a browser.

use readout_console::redact_credentials::without_credentials;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// In a comment, whatever follows a name that has one of these words and a `=` or `:` is taken to be secret.
const SECRET_WORDS: [&str; 9] =
    ["pass", "pwd", "secret", "token", "credential", "_key", "-key", "apikey", "login"];
const MASK: &str = "***";

/// Returns TOML text with the credentials that its comments seem to hold removed or masked.
pub fn redact_comments(text: &str) -> String {
    let pieces = Source::new(text).lex().map(|token| {
        let piece = &text[token.span().start()..token.span().end()];
        if token.kind() == TokenKind::Comment { redact(piece) } else { piece.to_owned() }
    });
    pieces.collect()
}

fn redact(comment: &str) -> String {
    let comment = without_credentials(&readout_api::secrets::hide(comment, comment.len()));
    let comment = without_logins(&comment);
    let names_secret = |&(separator, _): &(usize, &str)| {
        let name = comment[..separator].split_whitespace().next_back().unwrap_or("").to_lowercase();
        !name.contains("://") && SECRET_WORDS.iter().any(|word| name.contains(word))
    };
    match comment.match_indices(['=', ':']).find(names_secret) {
        Some((separator, _)) => format!("{} {MASK}", &comment[..=separator]),
        None => comment,
    }
}

/// Removes the credentials of addresses that have no scheme: `user:password@host` anywhere, and all before
/// the host in a `nats` setting, whose password may have any character.
fn without_logins(comment: &str) -> String {
    if let Some((name, value)) = comment.split_once('=')
        && name.trim_end().ends_with("nats")
        && let Some((_, host)) = value.rsplit_once('@')
    {
        return format!("{name}= \"{MASK}@{host}");
    }
    let words = comment.split(' ').map(|word| match word.rsplit_once('@') {
        Some((login, host)) if login.contains(':') && !login.contains("://") => format!("{MASK}@{host}"),
        _ => word.to_owned(),
    });
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_comments_and_nothing_else_changes() {
        for (text, clean) in [
            ("a = 1 # was nats://me:hunter2@old:4222\n", "a = 1 # was nats://old:4222\n"),
            ("# nats = \"hunter 2@old\"", "# nats = \"***@old\""),
            ("# or me:hunter2@old today", "# or ***@old today"),
            ("# params.db_password = 'hunter2'\r\n", "# params.db_password = ***\r\n"),
            ("# Token: hunter2", "# Token: ***"),
        ] {
            assert_eq!(redact_comments(text), clean);
        }
        let harmless = "# Ask ann@lab.org which events pass. See: x = 1\nkeep = '# token: 1' # 3 GeV\n";
        assert_eq!(redact_comments(harmless), harmless);
    }
}
