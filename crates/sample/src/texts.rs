//! Columns of text and JSON.

use crate::meaning::Meaning;
use crate::numbers::{DAYS, FIRST_DAY, quantity};
use crate::words::{ADJECTIVES, FAMILY_NAMES, GIVEN_NAMES, NOUNS, PROSE};
use crate::{Counter, Random, below, skewed};
use arrow::array::builder::make_view;
use arrow::array::{ArrayRef, BinaryViewArray, StringViewArray};
use std::ops::Range;
use std::sync::Arc;
use weir_types::text::{SECONDS_PER_DAY, push_date, push_datetime, push_decimal, push_u64};
use weir_types::{Result, YqlType};

struct Pen<'a> {
    text: Vec<u8>,
    random: &'a mut Random,
}

pub fn column(
    ty: &YqlType,
    meaning: Meaning,
    counter: Option<Counter>,
    rows: Range<u64>,
    random: &mut Random,
) -> Result<ArrayRef> {
    let mut pen = Pen { text: Vec::new(), random };
    let view = |row: u64| {
        let start = pen.text.len();
        match (ty, counter.map(|counter| counter.at(row))) {
            (YqlType::DyNumber, count) => pen.number(count.unwrap_or(row % 1000) + 1),
            (YqlType::Yson, _) => pen.put("{tag=\"").word(NOUNS).put("\";n=").number(row).put("}"),
            (YqlType::Json | YqlType::JsonDocument, _) => {
                pen.put("{\"n\":").number(row).put(",\"tag\":\"").word(NOUNS).put("\"}")
            }
            (_, Some(count)) => pen.distinct(meaning, count),
            (_, None) => pen.value(meaning, row),
        };
        make_view(&pen.text[start..], 0, start as u32)
    };
    let (views, buffers) = (rows.map(view).collect(), vec![pen.text.into()]);
    Ok(match ty {
        YqlType::String | YqlType::Yson => Arc::new(BinaryViewArray::try_new(views, buffers, None)?),
        // SAFETY: each view is made from its own text, which is whole `str`s and ASCII.
        _ => Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, None) }),
    })
}

impl Pen<'_> {
    #[inline]
    fn put(&mut self, text: &str) -> &mut Self {
        self.text.extend_from_slice(text.as_bytes());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        push_u64(&mut self.text, number);
        self
    }

    fn any_below(&mut self, end: u64) -> &mut Self {
        let number = below(self.random, end);
        self.number(number)
    }

    #[inline]
    fn word(&mut self, words: &[&str]) -> &mut Self {
        let word = words[skewed(self.random, words.len() as u64) as usize];
        self.put(word)
    }

    fn value(&mut self, meaning: Meaning, row: u64) -> &mut Self {
        match meaning {
            Meaning::Email => self.word(NOUNS).any_below(100_000).put("@example.org"),
            Meaning::Address => self.put("10.").any_below(256).put(".").any_below(256).put(".").any_below(256),
            Meaning::Url => self.put("https://example.org/").word(NOUNS).put("/").any_below(100_000),
            Meaning::Nickname => self.word(ADJECTIVES).put("_").word(NOUNS).any_below(1000),
            Meaning::Person => self.word(GIVEN_NAMES).put(" ").word(FAMILY_NAMES),
            Meaning::Title => self.word(ADJECTIVES).put(" ").word(NOUNS),
            Meaning::OneOf(choices) => self.word(choices),
            Meaning::Unknown => self.word(NOUNS),
            Meaning::Prose => {
                (0..3 + skewed(self.random, 20)).fold(self.word(PROSE), |pen, _| pen.put(" ").word(PROSE))
            }
            Meaning::Day => {
                push_date(&mut self.text, (FIRST_DAY + below(self.random, DAYS)) as i32);
                self
            }
            Meaning::Moment => {
                let day = SECONDS_PER_DAY as u64;
                push_datetime(&mut self.text, (FIRST_DAY * day + below(self.random, DAYS * day)) as i64);
                self
            }
            _ => {
                push_decimal(&mut self.text, quantity(meaning, row, self.random).into(), 2);
                self
            }
        }
    }

    /// A value that no other count gives.
    fn distinct(&mut self, meaning: Meaning, count: u64) -> &mut Self {
        match meaning {
            Meaning::Phone => self.number(13_000_000_000 + count * 7),
            Meaning::Email => self.word(NOUNS).number(count + 1).put("@example.org"),
            // Equal widths keep the keys in order.
            Meaning::Identifier | Meaning::Unknown => self.put("K").number(1_000_000_001 + count),
            _ => self.value(meaning, count).put("-").number(count + 1),
        }
    }
}
