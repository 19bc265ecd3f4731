//! The text of a query without its secrets.
//!
//! The text may be in either dialect, cut short, or no query at all, so nothing here tries to find where a string
//! ends. All that follows the start of the first one is dropped.

const MASK: &str = "***";
/// Strings and comments start with these.
const OPENINGS: [&str; 8] = ["'", "\"", "@@", "$$", "--", "/*", "‘", "“"];
/// `cmd` is the command of an export.
const SIGNS_OF_SECRETS: [&str; 4] = ["password", "secret", "token", "cmd"];

/// Whole, unless it shows a sign of holding a secret.
pub fn for_list(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let has_login = |url: &str| url.split(['/', '\'', '"']).next().is_some_and(|authority| authority.contains('@'));
    let is_suspect =
        SIGNS_OF_SECRETS.iter().any(|sign| lower.contains(sign)) || text.split("://").skip(1).any(has_login);
    if is_suspect { for_log(text) } else { text.into() }
}

/// A log outlives the rows, and has other readers, so it gets no string at all.
pub fn for_log(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let start = OPENINGS.iter().filter_map(|opening| text.find(opening));
    // Someone may have left the quotes out.
    let user = lower.find("user").unwrap_or(lower.len());
    let ends = lower.match_indices("password").map(|(at, word)| at + word.len());
    let password =
        ends.filter(|&end| end > user && lower[end..].starts_with([' ', '\t', '\r', '\n'])).map(|end| end + 1);
    start.chain(password).min().map_or_else(|| text.into(), |end| [&text[..end], MASK].concat())
}
