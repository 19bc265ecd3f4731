//! What a column holds, going by its name.

use crate::words;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Identifier,
    Phone,
    Email,
    Address,
    Url,
    Nickname,
    Person,
    Title,
    Prose,
    Day,
    Moment,
    Age,
    Year,
    Money,
    Count,
    Latitude,
    Longitude,
    OneOf(&'static [&'static str]),
    Unknown,
}

/// The first that fits wins. A hint of up to four letters must be a whole word of the name, unless it is marked `^`.
const HINTS: [(&str, Meaning); 29] = [
    ("phone mobile tel msisdn", Meaning::Phone),
    ("email mail", Meaning::Email),
    ("id key uid", Meaning::Identifier),
    ("ip addr address", Meaning::Address),
    ("url uri link path referer", Meaning::Url),
    ("^nick login username handle user", Meaning::Nickname),
    ("city town", Meaning::OneOf(words::CITIES)),
    ("province region state", Meaning::OneOf(words::REGIONS)),
    ("country nation", Meaning::OneOf(words::COUNTRIES)),
    ("sex gender", Meaning::OneOf(&["female", "male"])),
    ("blood", Meaning::OneOf(&["O", "A", "B", "AB"])),
    ("status stage", Meaning::OneOf(&["done", "active", "new", "waiting", "failed", "cancelled"])),
    ("grade level tier", Meaning::OneOf(&["basic", "bronze", "silver", "gold", "platinum"])),
    ("currency", Meaning::OneOf(&["EUR", "USD", "CNY", "GBP", "JPY", "NOK"])),
    ("job occupation profession role", Meaning::OneOf(words::JOBS)),
    ("title subject product item", Meaning::Title),
    ("name author buyer customer owner person", Meaning::Person),
    ("content text body note notes comment message description", Meaning::Prose),
    ("day date ^birth", Meaning::Day),
    ("at ts time timestamp created updated", Meaning::Moment),
    ("age", Meaning::Age),
    ("year", Meaning::Year),
    ("amount ^amt price cost fare total salary earn balance cents", Meaning::Money),
    ("count qty quantity num items", Meaning::Count),
    ("lat latitude", Meaning::Latitude),
    ("lon lng longitude", Meaning::Longitude),
    ("colour color", Meaning::OneOf(&["black", "white", "blue", "grey", "red", "green", "yellow"])),
    ("lang language", Meaning::OneOf(&["en", "zh", "es", "ru", "de", "fr", "ja"])),
    ("type kind category", Meaning::OneOf(&["order", "visit", "payment", "refund", "signup", "review"])),
];

impl Meaning {
    pub fn of(name: &str) -> Self {
        let mut spaced = String::new();
        for (letter, before) in name.chars().zip(" ".chars().chain(name.chars())) {
            spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
            spaced.extend(letter.to_lowercase());
        }
        let fits = |hint: &str| {
            spaced.split(|letter: char| !letter.is_alphabetic()).any(|word| match hint.strip_prefix('^') {
                Some(part) => word.contains(part),
                None => word == hint || (hint.len() > 4 && word.contains(hint)),
            })
        };
        HINTS.iter().find(|(hints, _)| hints.split(' ').any(fits)).map_or(Self::Unknown, |(_, meaning)| *meaning)
    }
}
