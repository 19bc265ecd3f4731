//! The database's path, and names as YQL quotes them.

pub const DATABASE: &str = "/local";

/// Of a path within the database, where the root is empty.
pub fn full_path(path: &str) -> String {
    if path.is_empty() { DATABASE.into() } else { format!("{DATABASE}/{path}") }
}

/// It holds no control character.
pub fn backquoted(name: &str) -> String {
    let escaped = name.chars().map(|letter| match letter {
        '`' | '\\' => format!("\\{letter}"),
        _ if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    });
    format!("`{}`", escaped.collect::<String>())
}
