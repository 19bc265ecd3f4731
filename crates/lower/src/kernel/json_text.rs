//! Walks JSON without building a tree: a node is the slice of text that holds it.
//!
//! Json values were validated when they were made. On anything else these give nonsense, but never panic.

use super::views::{matches, padded};
use std::borrow::Cow;
use std::iter;

/// The first byte of a node, with `0` for any number.
pub fn kind(node: &[u8]) -> u8 {
    match node.first() {
        Some(b'-' | b'0'..=b'9') => b'0',
        other => other.copied().unwrap_or(b'n'),
    }
}

/// The length of the string that `text` starts with, quotes included.
#[inline(always)]
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    loop {
        let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) else { return text.len() };
        let bytes = padded(rest);
        let quotes = matches(bytes, b'"');
        match quotes | matches(bytes, b'\\') {
            0 => at += 16,
            found if quotes.trailing_zeros() == found.trailing_zeros() => {
                return at + found.trailing_zeros() as usize + 1;
            }
            found => at += found.trailing_zeros() as usize + 2,
        }
    }
}

#[inline(always)]
fn node_length(text: &[u8]) -> usize {
    match text.first() {
        Some(b'"') => string_length(text),
        Some(b'[' | b'{') => {
            let (mut at, mut depth) = (1, 1usize);
            while let Some(byte) = text.get(at).filter(|_| depth > 0) {
                match byte {
                    b'"' => at += string_length(&text[at..]) - 1,
                    b'[' | b'{' => depth += 1,
                    b']' | b'}' => depth -= 1,
                    _ => {}
                }
                at += 1;
            }
            at
        }
        _ => {
            let block = padded(text);
            let ends = matches(block, b',') | matches(block, b'}') | matches(block, b']');
            let end = match ends {
                0 => text.iter().position(|byte| matches!(byte, b',' | b']' | b'}')).unwrap_or(text.len()),
                _ => ends.trailing_zeros() as usize,
            };
            text[..end].trim_ascii_end().len()
        }
    }
}

/// The nodes inside a container that opens with this byte; none for any other node. Keys count as nodes.
#[inline]
fn children(node: &[u8], open: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = if node.first() == Some(&open) { node } else { &[] };
    iter::from_fn(move || {
        let next = rest.get(1..).filter(|_| !matches!(rest[0], b']' | b'}'))?.trim_ascii_start();
        let (child, after) = next.split_at(node_length(next));
        rest = after.trim_ascii_start();
        Some(child).filter(|child| !child.is_empty())
    })
}

pub fn items(node: &[u8]) -> impl Iterator<Item = &[u8]> {
    children(node, b'[')
}

/// Each key, as a string node, and its value.
pub fn members(node: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    itertools::Itertools::tuples(children(node, b'{'))
}

/// Of equal keys, the first.
pub fn member<'t>(node: &'t [u8], name: &[u8]) -> Option<&'t [u8]> {
    from_member(node, name).map(first_node)
}

/// The node that a text starts with.
#[inline]
pub fn first_node(text: &[u8]) -> &[u8] {
    &text[..node_length(text)]
}

/// The text from a member's value on, in the object that `text` starts with. The value's own end is not sought.
#[inline]
pub fn from_member<'t>(text: &'t [u8], name: &[u8]) -> Option<&'t [u8]> {
    let mut rest = text.strip_prefix(b"{")?;
    loop {
        let next = Some(rest.trim_ascii_start()).filter(|next| next.starts_with(b"\""))?;
        let (key, after) = next.split_at(string_length(next));
        let value = after.trim_ascii_start().get(1..)?.trim_ascii_start();
        if is_key(key, name) {
            return Some(value);
        }
        rest = value[node_length(value)..].trim_ascii_start().strip_prefix(b",")?;
    }
}

/// Whether a string node holds this name. Escapes only make it longer than the name, and start at a difference.
#[inline]
pub fn is_key(node: &[u8], name: &[u8]) -> bool {
    let Some(inside) = node.get(1..node.len().saturating_sub(1)).filter(|inside| inside.len() >= name.len()) else {
        return false;
    };
    match inside.iter().zip(name).position(|(own, wanted)| own != wanted || *own == b'\\') {
        None if inside.len() == name.len() => true,
        Some(at) if inside[at] == b'\\' => *string(node) == *name,
        _ => false,
    }
}

/// The text of a string node.
#[inline]
pub fn string(node: &[u8]) -> Cow<'_, [u8]> {
    let inside = node.get(1..node.len().saturating_sub(1)).unwrap_or_default();
    if !inside.iter().fold(false, |found, byte| found | (*byte == b'\\')) {
        return inside.into();
    }
    // As bytes, it may have half of a surrogate pair.
    match serde_json::from_slice::<bytes::Bytes>(node) {
        Ok(text) => String::from_utf8_lossy(&text).into_owned().into_bytes().into(),
        Err(_) => inside.into(),
    }
}

pub fn number(node: &[u8]) -> Option<f64> {
    weir_types::text::parse_float(node).ok().filter(|_| kind(node) == b'0')
}

pub fn push_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend(serde_json::Value::from(String::from_utf8_lossy(text)).to_string().bytes());
}

/// Appends a node without its layout.
pub fn push_compact(out: &mut Vec<u8>, mut node: &[u8]) {
    while let Some(first) = node.first() {
        let (token, rest) = node.split_at(if *first == b'"' { string_length(node) } else { 1 });
        out.extend_from_slice(token.trim_ascii());
        node = rest;
    }
}

/// Appends items between brackets, with commas.
pub fn push_all<T>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut push: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        push(out, item);
    }
    out.push(brackets[1]);
}
