//! What an SDK says of a message besides its body and metadata, kept as attributes with reserved names.
//!
//! So it passes through dumps, and shows in SQL, with no format of its own.

use weir_store::Attributes;
use weir_types::topic::Codec;
use weir_types::{Result, bail};

/// The body is as its writer encoded it, with a codec that Weir cannot undo.
const CODEC: &str = "__codec";
const UNCOMPRESSED_SIZE: &str = "__uncompressed_size";
/// Comes before the name of an item of the writer's session metadata.
const SESSION: &str = "__session.";

#[derive(Debug, Default, PartialEq)]
pub struct Envelope<'a> {
    /// Raw, or one that is opaque.
    pub codec: Codec,
    pub session: Vec<(&'a str, &'a str)>,
}

pub fn is_reserved_attribute(name: &str) -> bool {
    name == CODEC || name == UNCOMPRESSED_SIZE || name.starts_with(SESSION)
}

pub fn refuse_reserved<T>(metadata: &[(String, T)]) -> Result<()> {
    if let Some((name, _)) = metadata.iter().find(|(name, _)| is_reserved_attribute(name)) {
        bail!(BadRequest, "the metadata key {name:?} is reserved");
    }
    Ok(())
}

impl<'a> Envelope<'a> {
    /// With the size of the body before an opaque codec.
    pub fn open(attributes: &'a [(String, Vec<u8>)]) -> (Self, Option<u64>) {
        let (mut envelope, mut size) = (Self::default(), None);
        for (name, value) in attributes.iter().filter(|(name, _)| is_reserved_attribute(name)) {
            let text = str::from_utf8(value).unwrap_or_default();
            match name.as_str() {
                CODEC => envelope.codec = text.parse().ok().filter(|own: &Codec| own.is_opaque()).unwrap_or_default(),
                UNCOMPRESSED_SIZE => size = text.parse().ok(),
                _ => envelope.session.push((&name[SESSION.len()..], text)),
            }
        }
        (envelope, size)
    }
}

pub fn seal(attributes: &mut Attributes, codec: Codec, uncompressed_size: u64, session: &[(String, String)]) {
    if codec.is_opaque() {
        attributes.push((CODEC.into(), codec.name().as_bytes().into()));
        attributes.push((UNCOMPRESSED_SIZE.into(), uncompressed_size.to_string().into()));
    }
    attributes.extend(session.iter().map(|(name, value)| (format!("{SESSION}{name}"), value.clone().into())));
}
