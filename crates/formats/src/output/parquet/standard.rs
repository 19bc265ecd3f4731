//! Parquet with standard logical types, compressed with zstd. Each piece is one row group.

use arrow::array::new_empty_array;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, NullArray, RecordBatch, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType};
use parquet::errors::ParquetError;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use std::io::Write;
use std::sync::Arc;
use weir_types::text::{DECIMAL_INF, Formatter};
use weir_types::{Column, Error, Result, YqlType, bail, error};

/// Marks the fields whose logical type Arrow has no type for, as other readers expect.
const EXTENSION: &str = "ARROW:extension:name";

pub(super) struct RowGroups {
    schema: SchemaRef,
    root: TypePtr,
    properties: WriterPropertiesPtr,
    factory: ArrowRowGroupWriterFactory,
}

pub(super) struct RowGroup(Vec<ArrowColumnChunk>);

/// Bytes pass through the vector on their way out, so that the destination need not be owned.
pub(super) struct File(SerializedFileWriter<Vec<u8>>);

impl RowGroups {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let field =
            |column: &Column| Ok(standard(&column.name, &column.ty, &new_empty_array(&column.ty.arrow_type()))?.0);
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Fields>>()?));
        let plain = ArrowSchemaConverter::new().convert(&schema).map_err(failed)?;
        let mut logical_types = Vec::new();
        schema.fields().filter_leaves(|_, leaf| {
            logical_types.push(leaf.metadata().get(EXTENSION).map(|name| match name.as_str() {
                "arrow.uuid" => LogicalType::Uuid,
                _ => LogicalType::Json,
            }));
            true
        });
        let root = annotate(&plain.root_schema_ptr(), &mut logical_types.into_iter()).map_err(failed)?;
        let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let properties = Arc::new(properties);
        let model = SerializedFileWriter::new(Vec::new(), root.clone(), properties.clone()).map_err(failed)?;
        Ok(Self { factory: ArrowRowGroupWriterFactory::new(&model, schema.clone()), schema, root, properties })
    }

    pub fn start_file(&self) -> Result<File> {
        SerializedFileWriter::new(Vec::new(), self.root.clone(), self.properties.clone()).map(File).map_err(failed)
    }

    pub fn encode(&self, columns: &[Column], batches: &[RecordBatch]) -> Result<RowGroup> {
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(RowGroup(Vec::new()));
        }
        let mut writers = self.factory.create_column_writers(0).map_err(failed)?;
        for batch in batches {
            let mut writers = writers.iter_mut();
            for ((column, field), array) in columns.iter().zip(self.schema.fields()).zip(batch.columns()) {
                let (_, array) = standard(&column.name, &column.ty, array)
                    .map_err(|error| error.context(format_args!("column `{}`", column.name)))?;
                for (leaf, writer) in compute_leaves(field, &array).map_err(failed)?.iter().zip(&mut writers) {
                    writer.write(leaf).map_err(failed)?;
                }
            }
        }
        writers.into_iter().map(|writer| writer.close().map_err(failed)).collect::<Result<_>>().map(RowGroup)
    }
}

impl File {
    pub fn write(&mut self, group: RowGroup, out: &mut impl Write) -> Result<()> {
        if !group.0.is_empty() {
            let mut writer = self.0.next_row_group().map_err(failed)?;
            group.0.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut writer)).map_err(failed)?;
            writer.close().map_err(failed)?;
        }
        out.write_all(self.0.inner())?;
        self.0.inner_mut().clear();
        Ok(())
    }

    pub fn finish(self, out: &mut impl Write) -> Result<()> {
        Ok(out.write_all(&self.0.into_inner().map_err(failed)?)?)
    }
}

fn failed(error: ParquetError) -> Error {
    error!(Internal, "cannot write Parquet: {error}")
}

/// A column in the Arrow type that Parquet's writer maps to the standard logical type.
fn standard(name: &str, ty: &YqlType, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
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
            if decimals.iter().flatten().any(|value| value.abs() >= DECIMAL_INF) {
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
