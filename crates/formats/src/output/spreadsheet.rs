//! Cells respelled so that a spreadsheet keeps their meaning. An apostrophe in front is its sign for text.

use weir_types::YqlType;

/// A spreadsheet rounds a number to this many digits.
const KEPT_DIGITS: usize = 15;
const FORMULA_STARTS: [char; 10] = ['=', '+', '-', '@', '#', '\'', '＝', '＋', '－', '＠'];
const MONTHS: &str = "january february march april may june july august september october november december";

/// `cell` is a value of `ty` as standard CSV spells it. Gives whether it is text for the spreadsheet.
pub(super) fn respell(ty: &YqlType, cell: &mut Vec<u8>) -> bool {
    use YqlType::*;
    let is_guarded = match ty.required() {
        Bool | Date | Date32 => return false,
        Datetime | Datetime64 | Timestamp | Timestamp64 => {
            cell.pop();
            cell.truncate(cell.strip_suffix(b".000000").unwrap_or(cell).len());
            cell.iter_mut().filter(|byte| **byte == b'T').for_each(|byte| *byte = b' ');
            return false;
        }
        Float | Double if cell.last().is_some_and(u8::is_ascii_digit) => return false,
        Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 | Interval | Interval64 | Decimal { .. } => {
            let digits = cell.iter().filter(|byte| byte.is_ascii_digit()).skip_while(|&&digit| digit == b'0').count();
            if digits <= KEPT_DIGITS && cell.last().is_some_and(u8::is_ascii_digit) {
                return false;
            }
            true
        }
        _ => would_be_interpreted(&std::string::String::from_utf8_lossy(cell)),
    };
    if is_guarded {
        cell.insert(0, b'\'');
    }
    true
}

/// Whether the text could be read as a formula, a Boolean, a number or a date.
fn would_be_interpreted(text: &str) -> bool {
    let trimmed = text.trim_matches(|letter: char| letter.is_whitespace() || letter.is_control());
    let is_part_of_a_value = |word: &str| {
        let word = word.to_lowercase();
        ["", "e", "t", "z", "a", "p", "am", "pm"].contains(&&*word)
            || word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&word))
    };
    text.starts_with(['\t', '\r'])
        || trimmed.starts_with(FORMULA_STARTS)
        || ["true", "false"].iter().any(|word| trimmed.eq_ignore_ascii_case(word))
        || trimmed.contains(char::is_numeric)
            && trimmed.split(|letter: char| !letter.is_alphabetic()).all(is_part_of_a_value)
}
