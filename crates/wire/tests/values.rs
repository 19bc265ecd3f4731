//! Any value of any type survives the wire, and nothing that a client sends causes a panic.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use prost::Message;
use weir_types::{Column, Error, ErrorKind, YqlType, arrow_schema, error};
use weir_wire::proto::value::Value as Held;
use weir_wire::proto::{ResultSet, TypedValue, Value, ValuePair};
use weir_wire::*;

fn check_all<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

fn held(value: Held) -> Value {
    Value { value: Some(value), ..Value::default() }
}

fn typed(ty: &YqlType, value: Value) -> TypedValue {
    TypedValue { r#type: Some(type_to_wire(ty)), value: Some(value) }
}

fn primitives() -> impl Strategy<Value = YqlType> {
    let decimals = [(1, 0), (22, 9), (35, 35)].map(|(precision, scale)| YqlType::Decimal { precision, scale });
    prop::sample::select([&YqlType::PRIMITIVES[..], &decimals].concat())
}

fn types() -> impl Strategy<Value = YqlType> {
    let empty = prop::sample::select(vec![YqlType::Null, YqlType::Void, YqlType::EmptyList, YqlType::EmptyDict]);
    prop_oneof![8 => primitives(), 1 => empty].prop_recursive(4, 12, 3, |inner| {
        let members = |types: Vec<_>| (0..).zip(types).map(|(at, ty)| Column::new(format!("m{at}"), ty)).collect();
        let has_values = |ty: &YqlType| *ty != YqlType::Void;
        prop_oneof![
            3 => inner.clone().prop_filter("a NULL Void is no value", has_values).prop_map(|item| YqlType::Optional(item.into())),
            1 => inner.clone().prop_map(|item| YqlType::List(item.into())),
            1 => (primitives(), inner.clone()).prop_map(|(key, value)| YqlType::Dict(key.into(), value.into())),
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(YqlType::Tuple),
            1 => prop::collection::vec(inner, 1..3).prop_map(move |types| YqlType::Struct(members(types))),
        ]
    })
}

/// As YDB would send them.
fn values(ty: &YqlType) -> BoxedStrategy<Value> {
    use YqlType::*;
    let list = |items| Value { items, ..Value::default() };
    let text = |text: &str| Just(held(Held::TextValue(text.into()))).boxed();
    let wide = |bits: u128| Value { high_128: (bits >> 64) as u64, ..held(Held::Low128(bits as u64)) };
    let count = |field: fn(i128) -> Held| {
        let range = ty.range().unwrap();
        prop_oneof![Just(*range.start()), Just(*range.end()), range].prop_map(move |count| held(field(count))).boxed()
    };
    match ty {
        Bool => any::<bool>().prop_map(Held::BoolValue).prop_map(held).boxed(),
        Int8 | Int16 | Int32 | Date32 => count(|count| Held::Int32Value(count as i32)),
        Uint8 | Uint16 | Uint32 | Date | Datetime => count(|count| Held::Uint32Value(count as u32)),
        Int64 | Datetime64 | Timestamp64 | Interval | Interval64 => count(|count| Held::Int64Value(count as i64)),
        Uint64 | Timestamp => count(|count| Held::Uint64Value(count as u64)),
        Float => any::<f32>().prop_map(Held::FloatValue).prop_map(held).boxed(),
        Double => any::<f64>().prop_map(Held::DoubleValue).prop_map(held).boxed(),
        Decimal { .. } => {
            prop_oneof![ty.range().unwrap(), Just(10i128.pow(35) + 1)].prop_map(move |n| wide(n as u128)).boxed()
        }
        Uuid => any::<u128>().prop_map(wide).boxed(),
        String | Yson => prop::collection::vec(any::<u8>(), 0..200).prop_map(Held::BytesValue).prop_map(held).boxed(),
        Utf8 => ".{0,20}".prop_map(Held::TextValue).prop_map(held).boxed(),
        Json => text("{ \"a\": 1 }"),
        JsonDocument => text("{\"a\":[1]}"),
        DyNumber => text(".125e2"),
        TzDate => text("2024-03-01,Europe/Berlin"),
        TzDatetime => text("2024-03-01T09:30:00,Europe/Berlin"),
        TzTimestamp => text("2024-03-01T09:30:00.000007,Asia/Tokyo"),
        Null => Just(held(Held::NullFlagValue(0))).boxed(),
        Void | EmptyList | EmptyDict => Just(Value::default()).boxed(),
        Optional(item) => {
            let present = values(item).prop_map(|value| match value.value {
                Some(Held::NullFlagValue(_) | Held::NestedValue(_)) => held(Held::NestedValue(value.into())),
                _ => value,
            });
            prop_oneof![values(&Null), present].boxed()
        }
        List(item) => prop::collection::vec(values(item), 0..4).prop_map(list).boxed(),
        Tuple(items) => items.iter().map(values).collect::<Vec<_>>().prop_map(list).boxed(),
        Struct(members) => members.iter().map(|member| values(&member.ty)).collect::<Vec<_>>().prop_map(list).boxed(),
        Dict(key, payload) => {
            let pair = (values(key), values(payload))
                .prop_map(|(key, payload)| ValuePair { key: Some(key), payload: Some(payload) });
            prop::collection::vec(pair, 0..3).prop_map(|pairs| Value { pairs, ..Value::default() }).boxed()
        }
    }
}

fn columns_of(types: impl Strategy<Value = YqlType>) -> impl Strategy<Value = (Column, Vec<Value>)> {
    types.prop_flat_map(|ty| (Just(Column::new("v", ty.clone())), prop::collection::vec(values(&ty), 1..6)))
}

/// The values as a batch that does not start at its arrays' first row.
fn batch_of(column: &Column, values: &[Value]) -> RecordBatch {
    let rows = values[..1].iter().chain(values).map(|value| Value { items: vec![value.clone()], ..Value::default() });
    let ty = YqlType::List(YqlType::Struct(vec![column.clone()]).into());
    let mut arrays =
        decode_columns(&typed(&ty, Value { items: rows.collect(), ..Value::default() }), |_| Ok((0, column))).unwrap();
    RecordBatch::try_new(arrow_schema([column]), vec![arrays.remove(0).1]).unwrap().slice(1, values.len())
}

fn parts_of(column: &Column, batch: &RecordBatch, format: ResultFormat, limit_bytes: usize) -> Vec<ResultSet> {
    let encoder = ResultSetEncoder::new(std::slice::from_ref(column), format).unwrap();
    let parts = encoder.parts(std::slice::from_ref(batch), limit_bytes).unwrap();
    parts.iter().map(|part| ResultSet::decode(&*[part, encoder.schema()].concat()).unwrap()).collect()
}

#[test]
fn values_come_back_in_parts_of_any_size() {
    check_all((columns_of(types()), 1..400usize), |((column, values), limit_bytes)| {
        let batch = batch_of(&column, &values);
        let parts = parts_of(&column, &batch, ResultFormat::Value, limit_bytes);
        assert_eq!(type_from_wire(parts[0].columns[0].r#type.as_ref()).unwrap(), column.ty);
        assert_eq!(parts.into_iter().flat_map(|part| part.rows).flat_map(|row| row.items).collect::<Vec<_>>(), values);
        assert!(
            !parts_of(&column, &batch, ResultFormat::Arrow(ArrowCompression::None), limit_bytes)[0].data.is_empty()
        );
    });
}

#[test]
fn what_a_table_holds_comes_back_through_arrow() {
    let stored = primitives()
        .prop_filter("no table holds a zone", |ty| !ty.arrow_type().is_nested())
        .prop_map(YqlType::nullable);
    let codecs =
        prop::sample::select(vec![ArrowCompression::None, ArrowCompression::Lz4, ArrowCompression::Zstd(Some(1))]);
    check_all((columns_of(stored), codecs, 100..1000usize), |((column, values), codec, limit_bytes)| {
        let batch = batch_of(&column, &values);
        let read = parts_of(&column, &batch, ResultFormat::Arrow(codec), limit_bytes).into_iter().map(|part| {
            let read = read_arrow(&part.arrow_format_meta.unwrap().schema, part.data.into()).unwrap();
            adopt_column(read.schema_ref().field(0), read.column(0), &column.ty).unwrap()
        });
        let read: Vec<ArrayRef> = read.collect();
        assert_eq!(&concat(&read.iter().map(|array| &**array).collect::<Vec<_>>()).unwrap(), batch.column(0));
    });
}

#[test]
fn a_value_of_another_type_is_refused_or_taken_whole() {
    check_all((columns_of(types()), types(), types()), |((column, values), claimed, wanted)| {
        for (given, wanted) in
            [(&column.ty, &wanted), (&claimed, &claimed), (&column.ty, &column.ty.clone().nullable())]
        {
            match decode_value(&typed(given, values[0].clone()), wanted) {
                Ok(array) => assert_eq!((array.len(), array.data_type()), (1, &wanted.arrow_type())),
                Err(error) => assert_eq!(error.kind, ErrorKind::BadRequest, "{error}"),
            }
        }
    });
}

#[test]
fn a_uuid_is_held_as_ydb_holds_it() {
    let value = Value { high_128: 0xffee_ddcc_bbaa_9988, ..held(Held::Low128(0x6677_4455_0011_2233)) };
    let written = weir_types::text::parse_literal(&YqlType::Uuid, b"00112233-4455-6677-8899-aabbccddeeff").unwrap();
    assert_eq!(&decode_value(&typed(&YqlType::Uuid, value), &YqlType::Uuid).unwrap(), &written);
}

#[test]
fn failures_keep_their_kind() {
    for error in [error!(Aborted, "a"), error!(Query, "b"), error!(Undetermined, "c"), error!(Unauthorized, "d")] {
        assert_eq!(unpack::<()>(Some(operation(Err(error.clone().into())))), Err(error.clone()));
        assert_eq!(Error::from(Failure::from(error.clone())), error);
    }
}
