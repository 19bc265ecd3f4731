//! The standard Parquet type of each YQL type, as pyarrow and DuckDB expect it.

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, NullArray, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, TimeUnit};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::LogicalType;
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr};
use std::sync::Arc;
use weir_types::lists::compact;
use weir_types::text::Formatter;
use weir_types::{Error, Result, YqlType, bail};

/// Marks the fields whose logical type Arrow has no type for, as other readers expect.
const EXTENSION: &str = "ARROW:extension:name";

/// `schema` has the fields that [`standard`] gives.
pub fn parquet_schema(schema: &Schema) -> Result<SchemaDescPtr, ParquetError> {
    let plain = ArrowSchemaConverter::new().convert(schema)?;
    let mut logical_types = Vec::new();
    schema.fields().filter_leaves(|_, leaf| {
        logical_types.push(leaf.metadata().get(EXTENSION).map(|name| match name.as_str() {
            "arrow.uuid" => LogicalType::Uuid,
            _ => LogicalType::Json,
        }));
        true
    });
    Ok(SchemaDescriptor::new(annotate(&plain.root_schema_ptr(), &mut logical_types.into_iter())?).into())
}

/// A column in the Arrow type that Parquet's writer maps to the standard logical type.
pub fn standard(name: &str, ty: &YqlType, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let array = &if let DataType::List(_) = array.data_type() { Arc::new(compact(array)?) } else { array.clone() };
    let structure = |members: &[(&str, &YqlType)], array: &ArrayRef| {
        let parts = members.iter().zip(array.as_struct().columns());
        let (mut fields, arrays): (Vec<_>, Vec<_>) =
            parts.map(|((name, ty), part)| standard(name, ty, part)).collect::<Result<_>>()?;
        // A part of a NULL may itself be NULL, whatever its type.
        let is_entry = members[0].0 == "key" && array.null_count() == 0 && matches!(ty.required(), YqlType::Dict(..));
        fields.iter_mut().skip(is_entry.into()).for_each(|field| field.set_nullable(true));
        Ok::<_, Error>(StructArray::try_new(fields.into(), arrays, array.nulls().cloned())?)
    };
    let list = |item: Field, items: ArrayRef| {
        let lists = array.as_list::<i32>();
        ListArray::try_new(Arc::new(item.with_nullable(true)), lists.offsets().clone(), items, lists.nulls().cloned())
    };
    let converted: ArrayRef = match ty.required() {
        inner if inner.is_nullable() && inner != ty => Arc::new(structure(&[("item", inner)], array)?),
        YqlType::String | YqlType::Yson => cast(array, &DataType::Binary)?,
        YqlType::Utf8 | YqlType::Json | YqlType::JsonDocument | YqlType::DyNumber => cast(array, &DataType::Utf8)?,
        YqlType::Datetime | YqlType::Datetime64 => cast(array, &in_utc(TimeUnit::Millisecond))?,
        YqlType::Timestamp | YqlType::Timestamp64 => cast(array, &in_utc(TimeUnit::Microsecond))?,
        YqlType::Decimal { precision, scale } => {
            let decimals = array.as_primitive::<Decimal128Type>();
            let limit = 10i128.pow((*precision).into());
            if decimals.iter().flatten().any(|value| value.abs() >= limit) {
                bail!(BadRequest, "a Parquet decimal cannot be inf or nan; CAST the column to Double or Utf8");
            }
            Arc::new(decimals.clone().with_precision_and_scale(*precision, *scale as i8)?)
        }
        YqlType::TzDate | YqlType::TzDatetime | YqlType::TzTimestamp => {
            let formatter = Formatter::new(ty, array)?;
            let text = |row| {
                let mut text = Vec::new();
                formatter.push(&mut text, row);
                String::from_utf8_lossy(&text).into_owned()
            };
            Arc::new((0..array.len()).map(|row| array.is_valid(row).then(|| text(row))).collect::<StringArray>())
        }
        YqlType::List(item) => {
            let (item, items) = standard("element", item, array.as_list::<i32>().values())?;
            Arc::new(list(item, items)?)
        }
        YqlType::Dict(key, value) => {
            let lists = array.as_list::<i32>();
            // The keys of a Parquet map cannot be NULL, so such a dict stays a list of pairs.
            let is_map = !key.is_nullable() && **key != YqlType::Void;
            let pairs = structure(
                &[(if is_map { "key" } else { "0" }, key), (if is_map { "value" } else { "1" }, value)],
                lists.values(),
            )?;
            let field = Field::new(if is_map { "key_value" } else { "element" }, pairs.data_type().clone(), false);
            if is_map {
                Arc::new(MapArray::try_new(
                    field.into(),
                    lists.offsets().clone(),
                    pairs,
                    lists.nulls().cloned(),
                    false,
                )?)
            } else {
                Arc::new(list(field, Arc::new(pairs))?)
            }
        }
        YqlType::Tuple(items) if !items.is_empty() => {
            let names: Vec<_> = (0..items.len()).map(|index| index.to_string()).collect();
            Arc::new(structure(&names.iter().map(String::as_str).zip(items).collect::<Vec<_>>(), array)?)
        }
        YqlType::Struct(members) if !members.is_empty() => {
            Arc::new(structure(&members.iter().map(|member| (&*member.name, &member.ty)).collect::<Vec<_>>(), array)?)
        }
        YqlType::Tuple(_) | YqlType::Struct(_) => Arc::new(NullArray::new(array.len())),
        _ => array.clone(),
    };
    let layout = converted.data_type();
    let mut field = Field::new(name, layout.clone(), ty.is_nullable() || layout.is_null());
    let extension = match ty.required() {
        YqlType::Uuid => Some("arrow.uuid"),
        YqlType::Json | YqlType::JsonDocument => Some("arrow.json"),
        _ => None,
    };
    field.metadata_mut().extend(extension.map(|name| (EXTENSION.to_owned(), name.to_owned())));
    Ok((field, converted))
}

fn in_utc(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("UTC".into()))
}

/// Gives each leaf the next of `logical_types`, if that is one.
fn annotate(
    node: &TypePtr,
    logical_types: &mut dyn Iterator<Item = Option<LogicalType>>,
) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    Ok(Arc::new(match &**node {
        Type::GroupType { fields, .. } => Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(|field| annotate(field, logical_types)).collect::<Result<_, _>>()?,
        },
        Type::PrimitiveType { physical_type, type_length, .. } => match logical_types.next().flatten() {
            None => return Ok(node.clone()),
            logical_type => Type::primitive_type_builder(info.name(), *physical_type)
                .with_repetition(info.repetition())
                .with_length(*type_length)
                .with_logical_type(logical_type)
                .build()?,
        },
    }))
}
