//! YDB's values, and the topic messages that are read without a generated decoder.

use crate::{accepted, check_array};
use prost::Message;
use weir_wire::proto::TypedValue;
use weir_wire::topic::{Frame, WriteRequest, last_acknowledged, read_messages};
use weir_wire::{decode_value, type_of, typed_value};

/// Whatever is accepted goes out and comes in again unchanged.
pub fn values(bytes: &[u8]) {
    let Ok(given) = TypedValue::decode(bytes) else { return };
    let Some(ty) = accepted(type_of(&given)) else { return };
    let Some(array) = accepted(decode_value(&given, &ty)) else { return };
    check_array(&array, &ty);
    let Some(sent) = accepted(typed_value(&ty, &array)) else { return };
    assert_eq!(decode_value(&sent, &ty).expect("what Weir sends it accepts").to_data(), array.to_data());
}

pub fn messages(bytes: &[u8]) {
    let frame = Frame(bytes.to_vec().into());
    if let Some(request) = accepted(WriteRequest::in_frame(&frame)).flatten() {
        accepted(request.try_for_each(|_| Ok(())));
    }
    accepted(last_acknowledged(&frame));
    accepted(read_messages(&frame, |_, _| ()));
}
