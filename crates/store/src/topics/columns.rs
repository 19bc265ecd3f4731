//! Messages as Arrow columns, and back.

use super::batch::Batch;
use super::messages::{Attributes, Messages};
use super::partition::Stamp;
use crate::scan;
use arrow::array::{
    ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, ListArray, RecordBatch, StructArray,
    TimestampMicrosecondArray, UInt32Array, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, TimestampMicrosecondType, UInt64Type};
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use weir_types::topic::MessageField;
use weir_types::{Result, arrow_schema, bail, error};

const KEY_ATTRIBUTE: &str = "__key";
/// Bodies that together take less are copied, so that an array does not get a buffer for every few values.
const SHARED_BYTES: usize = 4096;

/// One row for each message. The bodies of a large batch are not copied.
pub fn message_columns(batches: &[Batch], fields: &[MessageField]) -> Result<RecordBatch> {
    let rows = batches.iter().map(|batch| batch.messages.len()).sum();
    let schema = arrow_schema(&fields.iter().map(|field| field.column()).collect_vec());
    let arrays = fields.iter().zip(schema.fields()).map(|(&field, of)| column(batches, rows, field, of.data_type()));
    scan::batch(schema.clone(), arrays.try_collect()?, rows)
}

fn column(batches: &[Batch], rows: usize, field: MessageField, data_type: &DataType) -> Result<ArrayRef> {
    fn each<T>(batches: &[Batch], rows: usize, value: impl Fn(&Batch, usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(rows);
        batches.iter().for_each(|batch| values.extend((0..batch.messages.len()).map(|at| value(batch, at))));
        values
    }
    let times = |values| Arc::new(TimestampMicrosecondArray::from(values).with_data_type(data_type.clone()));
    let attributes =
        || batches.iter().flat_map(|batch| (0..batch.messages.len()).map(|at| batch.messages.attributes(at)));
    Ok(match field {
        MessageField::Partition => Arc::new(UInt32Array::from(each(batches, rows, |batch, _| batch.partition))),
        MessageField::Offset => Arc::new(UInt64Array::from(each(batches, rows, |batch, at| batch.offset + at as u64))),
        MessageField::SeqNo => Arc::new(UInt64Array::from(each(batches, rows, Batch::seq_no))),
        MessageField::CreateTimestamp => times(each(batches, rows, Batch::create_time)),
        MessageField::WriteTimestamp => times(each(batches, rows, |batch, _| batch.write_time)),
        MessageField::Data => bodies(batches, rows)?,
        MessageField::ProducerId | MessageField::MessageGroupId => {
            let mut ids = BinaryViewBuilder::with_capacity(rows);
            for batch in batches {
                ids.try_append_value_n(batch.producer.as_bytes(), batch.messages.len())?;
            }
            Arc::new(ids.finish())
        }
        MessageField::Key => {
            let keys = attributes().map(|pairs| pairs.iter().find(|(name, _)| name == KEY_ATTRIBUTE));
            Arc::new(keys.map(|pair| pair.map(|(_, value)| value)).collect::<BinaryViewArray>())
        }
        MessageField::Attributes => {
            let DataType::List(item) = data_type else { unreachable!("a Dict is a list") };
            let DataType::Struct(pair) = item.data_type() else { unreachable!("a Dict holds pairs") };
            let names = BinaryViewArray::from_iter_values(attributes().flatten().map(|(name, _)| name.as_bytes()));
            let values = BinaryViewArray::from_iter_values(attributes().flatten().map(|(_, value)| value));
            let pairs = StructArray::try_new(pair.clone(), vec![Arc::new(names), Arc::new(values)], None)?;
            let offsets = OffsetBuffer::from_lengths(attributes().map(<[_]>::len));
            Arc::new(ListArray::try_new(item.clone(), offsets, Arc::new(pairs), None)?)
        }
    })
}

fn bodies(batches: &[Batch], rows: usize) -> Result<ArrayRef> {
    let mut bodies = BinaryViewBuilder::with_capacity(rows);
    for Batch { messages, .. } in batches {
        if messages.bytes() < SHARED_BYTES {
            messages.bodies().for_each(|body| bodies.append_value(body));
        } else {
            let block = bodies.append_block(messages.lines().into());
            messages.spans().try_for_each(|(start, len)| bodies.try_append_view(block, start, len))?;
        }
    }
    Ok(Arc::new(bodies.finish()))
}

/// Messages that shared a commit, as a backup has them.
pub struct Run {
    pub offset: u64,
    pub write_time: i64,
    pub stamp: Stamp,
    pub messages: Messages,
}

/// Undoes [`message_columns`] of [`MessageField::ALL`].
pub fn runs_of(rows: &RecordBatch) -> Result<Vec<Run>> {
    let is_right = |(field, array): (&MessageField, &ArrayRef)| {
        array.data_type().equals_datatype(&field.column().ty.arrow_type())
            && (array.null_count() == 0 || *field == MessageField::Key)
    };
    if rows.num_columns() != MessageField::ALL.len() || !MessageField::ALL.iter().zip(rows.columns()).all(is_right) {
        bail!(BadRequest, "the columns of saved messages are not those of a topic");
    }
    let of = |field| rows.column(MessageField::ALL.iter().take_while(|&&other| other != field).count());
    let numbers = |field| of(field).as_primitive::<UInt64Type>().values();
    let times = |field| of(field).as_primitive::<TimestampMicrosecondType>().values();
    let (offsets, seq_nos) = (numbers(MessageField::Offset), numbers(MessageField::SeqNo));
    let (created, written) = (times(MessageField::CreateTimestamp), times(MessageField::WriteTimestamp));
    let (data, producers) = (of(MessageField::Data).as_binary_view(), of(MessageField::ProducerId).as_binary_view());
    let lists = of(MessageField::Attributes).as_list::<i32>();
    let [names, values] = [0, 1].map(|at| lists.values().as_struct().column(at).as_binary_view());
    if !offsets.is_sorted_by(|left, right| left.checked_add(1) == Some(*right) && *right < u64::MAX) {
        bail!(BadRequest, "the offsets of saved messages are not consecutive");
    } else if !written.is_sorted() {
        bail!(BadRequest, "saved messages are not in order of their time of writing");
    }

    let text = |bytes| str::from_utf8(bytes).map_err(|_| error!(BadRequest, "a name in saved messages is not text"));
    let attributes = |row: usize| -> Result<Attributes> {
        let pairs = lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
        pairs.map(|at| Ok((text(names.value(at))?.into(), values.value(at).into()))).collect()
    };
    let run = |rows: Range<usize>| {
        let (first, seq_nos) = (rows.start, &seq_nos[rows.clone()]);
        let mut messages = Messages::from_bodies(rows.clone().map(|row| data.value(row)))?
            .with_create_times(created[rows.clone()].into())?
            .with_attributes(rows.map(attributes).try_collect()?)?;
        if seq_nos[seq_nos.len() - 1] - seq_nos[0] >= seq_nos.len() as u64 {
            messages = messages.with_seq_nos(seq_nos.into())?;
        }
        let stamp = Stamp { producer: text(producers.value(first))?.into(), first_seq_no: seq_nos[0] };
        Ok(Run { offset: offsets[first], write_time: written[first], stamp, messages })
    };
    let continues = |row: usize| {
        written[row - 1] == written[row]
            && seq_nos[row - 1] < seq_nos[row]
            && producers.value(row - 1) == producers.value(row)
    };
    let cuts = (0..=rows.num_rows()).filter(|&row| row == 0 || row == rows.num_rows() || !continues(row));
    cuts.tuple_windows().map(|(start, end)| run(start..end)).collect()
}
