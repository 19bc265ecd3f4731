//! Matching and the index, against a search that tries every position of every value.

use arrow::array::{Array, ArrayRef, BinaryViewArray, BooleanArray, UInt32Array};
use arrow::compute::{nullif, take};
use rand::prelude::*;
use std::ops::Range;
use std::sync::Arc;
use weir_search::{IndexBuilder, Needle, SubstringIndex};
use weir_types::YqlType;
use weir_types::text::{Formatter, parse_array};

/// Those on one line fold to the same letter.
const ALPHABETS: [&[&str]; 5] = [
    &["a", "A", "b", "k", "K", "\u{212A}", "s", "S", "ſ", " "],
    &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"],
    &["水", "坝", "河", "流", "7"],
    &["п", "П", "л", "Л", "о", "О", "ᲂ", "т", "Т"],
    &["\0", "\n", ".", "*", "\\", "σ", "ς", "Σ", "\u{4}"],
];

fn folded(text: &[u8]) -> Vec<u8> {
    let fold = |letter: char| {
        if letter == 'ᲂ' { 'О' } else { letter.to_lowercase().flat_map(char::to_uppercase).next().unwrap() }
    };
    let parts = text
        .utf8_chunks()
        .map(|chunk| [chunk.valid().chars().map(fold).collect::<String>().as_bytes(), chunk.invalid()].concat());
    parts.flatten().collect()
}

fn holds(text: &[u8], needle: &[u8], ignore_case: bool) -> bool {
    let [text, needle] = [text, needle].map(|text| if ignore_case { folded(text) } else { text.into() });
    needle.is_empty() || text.windows(needle.len()).any(|window| window == needle)
}

fn texts_of(ty: &YqlType, array: &dyn Array) -> Vec<Option<Vec<u8>>> {
    let formatter = Formatter::new(ty, array).unwrap();
    let print = |row| {
        let mut text = Vec::new();
        formatter.push(&mut text, row);
        text
    };
    (0..array.len()).map(|row| array.is_valid(row).then(|| print(row))).collect()
}

struct Indexed(SubstringIndex, Vec<u8>);

impl Indexed {
    fn new(ty: &YqlType, array: &dyn Array) -> Self {
        let mut builder = IndexBuilder::default();
        builder.add(1, ty, array).unwrap();
        let (directory, filters) = builder.finish().unwrap();
        Self(SubstringIndex::decode(&directory).unwrap(), filters)
    }

    fn candidates(&self, needle: &Needle) -> Vec<Range<u32>> {
        let slice = |range: &Range<u64>| self.1[range.start as usize..range.end as usize].to_vec();
        self.0.candidates(1, needle, |ranges| Ok(ranges.iter().map(slice).collect())).unwrap()
    }
}

fn check(ty: &YqlType, array: &dyn Array, needles: impl IntoIterator<Item = (Vec<u8>, bool)>) {
    let (texts, index) = (texts_of(ty, array), Indexed::new(ty, array));
    for (text, ignore_case) in needles {
        let needle = Needle::new(&text, ignore_case).unwrap();
        let (found, candidates) = (needle.matches(ty, array).unwrap(), index.candidates(&needle));
        for (row, value) in texts.iter().enumerate() {
            let expected = value.as_ref().is_some_and(|value| holds(value, &text, ignore_case));
            assert_eq!(found.value(row), expected, "{needle:?} in {value:?}");
            assert!(!expected || candidates.iter().any(|rows| rows.contains(&(row as u32))), "{needle:?} in {value:?}");
        }
    }
}

#[test]
fn strings_of_any_script_and_layout_match_as_a_naive_search_does() {
    for seed in 0..30 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (alphabet, most_letters) = (ALPHABETS[seed as usize % 5], [5, 14, 200][seed as usize % 3]);
        let letters = |rng: &mut StdRng| -> Vec<&[u8]> {
            let letter = |rng: &mut StdRng| match rng.random_ratio(1, 40) {
                true => &b"\xFF"[..],
                false => alphabet.choose(rng).unwrap().as_bytes(),
            };
            (0..rng.random_range(0..most_letters)).map(|_| letter(rng)).collect()
        };
        let values: Vec<_> = (0..6000 / most_letters).map(|_| letters(rng)).collect();
        let mut array: ArrayRef =
            Arc::new(BinaryViewArray::from_iter_values(values.iter().map(|value| value.concat())));
        if seed % 2 == 0 {
            let picks =
                (0..array.len()).map(|_| rng.random_range(0..array.len() as u32 / [1, 9][seed as usize / 2 % 2]));
            array = take(&array, &UInt32Array::from_iter_values(picks), None).unwrap();
        }
        let nulls: BooleanArray = (0..array.len()).map(|_| Some(seed % 4 < 2 && rng.random_ratio(1, 5))).collect();
        let array = nullif(&array, &nulls).unwrap().slice(1, array.len() - 1);
        let needles = (0..14).map(|at| {
            let value = values.choose(rng).unwrap();
            let part = &value[rng.random_range(0..=value.len() / 2)..];
            let text = part[..part.len().min([1, 2, 3, 5, 7, 12, 150][at / 2])].concat();
            match at % 2 {
                // Part of a letter is a needle too.
                0 => (text[usize::from(text.len() > 4 && rng.random())..].to_vec(), false),
                _ => (folded(&text), true),
            }
        });
        check(&YqlType::String.nullable(), &array, needles.collect::<Vec<_>>());
    }
}

#[test]
fn every_part_of_the_text_of_other_types_is_found() {
    use YqlType::*;
    let cases: [(YqlType, &[&str]); 11] = [
        (Bool, &["true", "false"]),
        (Int64, &["-9223372036854775808", "13800138000", "0"]),
        (Uint32, &["4294967295", "12"]),
        (Double, &["-0.25", "1e+21", "1e-11", "nan", "-inf", "1234567.125"]),
        (Float, &["0.5", "inf"]),
        (Decimal { precision: 22, scale: 9 }, &["-12.5", "nan", "inf"]),
        (Uuid, &["0123abcd-45ef-4678-89ab-cdef01234567"]),
        (Date32, &["2024-02-29", "-0100-01-01"]),
        (Datetime, &["2024-05-06T07:08:09Z"]),
        (Timestamp, &["2024-05-06T07:08:09.000123Z"]),
        (Interval, &["-P1DT2H3M4.5S"]),
    ];
    for (ty, values) in cases {
        let ty = ty.nullable();
        let array = parse_array(&ty, values.iter().map(|value| Some(value.as_bytes())).chain([None])).unwrap();
        let texts = texts_of(&ty, &array).into_iter().flatten().collect::<Vec<_>>().join(&b'\n');
        let parts = [1, 2, 4, 7].into_iter().flat_map(|len| texts.windows(len));
        check(
            &ty,
            &array,
            parts.flat_map(|part| [(part.to_vec(), false), (folded(part), true)]).chain([(vec![], false)]),
        );
    }
}

#[test]
fn the_index_rules_out_most_rows() {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut phones: Vec<_> =
        (0..20_000).map(|_| rng.random_range(13_000_000_000..19_000_000_000u64).to_string()).collect();
    phones[7000] = "13955501420".into();
    let mut notes: Vec<_> = (0..20_000).map(|at| format!("запись {} 记录", at % 97)).collect();
    notes[7000] = "Плотина, 水坝, K9-204".into();
    let needles = [("5550142", &phones), ("ПЛОТИНА", &notes), ("水坝", &notes), ("k9-204", &notes)];
    for (text, values) in needles {
        let index = Indexed::new(&YqlType::String, &BinaryViewArray::from_iter_values(values));
        let granule = 6144..7168;
        assert_eq!(index.candidates(&Needle::new(text.as_bytes(), true).unwrap()), [granule], "{text}");
        for absent in ["q", "9k", "河"] {
            assert_eq!(index.candidates(&Needle::new(absent.as_bytes(), true).unwrap()), []);
        }
    }
}

#[test]
fn a_match_is_as_long_as_its_own_letters() {
    assert_eq!(Needle::new(b"ks", true).unwrap().find("a\u{212A}ſ".as_bytes()), Some(1..6));
    assert_eq!(Needle::new(b"ks", false).unwrap().find(b"KSks"), Some(2..4));
}
