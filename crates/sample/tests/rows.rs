use std::collections::HashSet;
use weir_sample::Generator;
use weir_types::text::{Formatter, parse};
use weir_types::{Column, YqlType};

/// The text of each value, row by row.
fn rows(columns: &[Column], keys: &[Vec<usize>], count: u64, seed: u64) -> Vec<Vec<String>> {
    let generator = Generator::new(columns.to_vec(), keys, 0..count, seed).unwrap();
    let mut rows = Vec::new();
    for batch in generator.chunks().map(|number| generator.chunk(number).unwrap()) {
        let formatters: Vec<_> = columns
            .iter()
            .zip(batch.columns())
            .map(|(column, array)| Formatter::new(&column.ty, array).unwrap())
            .collect();
        let text = |formatter: &Formatter, row| {
            let mut text = Vec::new();
            formatter.push(&mut text, row);
            String::from_utf8(text).unwrap()
        };
        rows.extend((0..batch.num_rows()).map(|row| formatters.iter().map(|own| text(own, row)).collect()));
    }
    rows
}

fn column_types() -> impl Iterator<Item = YqlType> {
    let is_zoned = |ty: &YqlType| matches!(ty, YqlType::TzDate | YqlType::TzDatetime | YqlType::TzTimestamp);
    let decimals = [(3, 1), (35, 35), (22, 9)].map(|(precision, scale)| YqlType::Decimal { precision, scale });
    YqlType::PRIMITIVES.into_iter().filter(move |ty| !is_zoned(ty)).chain(decimals)
}

#[test]
fn every_value_is_one_of_its_type_whatever_the_name() {
    let names = ["id", "phone", "price", "lat", "created_at", "age", "city", "note", "x"];
    let columns: Vec<_> = column_types().flat_map(|ty| names.map(|name| Column::new(name, ty.clone()))).collect();
    for row in rows(&columns, &[], 40, 1) {
        for (text, column) in row.iter().zip(&columns) {
            assert!(parse(&column.ty, text.as_bytes()).is_ok(), "{column:?}: {text}");
        }
    }
}

#[test]
fn keys_never_repeat() {
    for ty in column_types().filter(|ty| *ty != YqlType::Bool) {
        for name in ["id", "email", "name", "age"] {
            let rows = rows(&[Column::new(name, ty.clone())], &[vec![0]], 127, 1);
            assert_eq!(rows.iter().collect::<HashSet<_>>().len(), 127, "{name} {ty}");
        }
    }
    let small = [Column::new("a", YqlType::Bool), Column::new("b", YqlType::Uint8)];
    assert_eq!(rows(&small, &[vec![0, 1]], 510, 1).iter().collect::<HashSet<_>>().len(), 510);
    let refusal = Generator::new(small.into(), &[vec![0, 1]], 0..511, 1).err().unwrap();
    assert_eq!(refusal.message, "(a, b) must be unique, so there can be at most 510 sample rows");
}

#[test]
fn the_seed_decides_the_rows_and_their_count_does_not() {
    let columns: Vec<_> = (0..600).map(|at| Column::new(format!("phone{at}"), YqlType::Utf8)).collect();
    let many = rows(&columns, &[], 1000, 7);
    assert_eq!(many[..900], rows(&columns, &[], 900, 7));
    assert_ne!(many[0], rows(&columns, &[], 1, 8)[0]);
    assert!(many.iter().flatten().collect::<HashSet<_>>().len() > 599_000);
}
