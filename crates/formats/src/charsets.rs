//! The names of charsets, for readers and writers alike.

use encoding_rs::Encoding;

/// As the web's standard names them, or as `iconv` and Python do.
pub fn charset_named(label: &str) -> Option<&'static Encoding> {
    let bare = label.to_ascii_lowercase().replace(['-', '_', ' '], "");
    let alias = match &*bare {
        "cp936" => "gbk",
        "cp932" | "shiftjis" => "shift_jis",
        "cp949" | "euckr" => "euc-kr",
        "eucjp" => "euc-jp",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        _ => label,
    };
    [alias, &bare].into_iter().find_map(|own| Encoding::for_label_no_replacement(own.as_bytes()))
}
