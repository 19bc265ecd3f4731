//! Any thread count and chunk size gives what a plain byte-by-byte reader gives.

use crate::harness::{bytes, import};
use rand::prelude::*;
use weir_formats::OutputFormat;

/// The line of a record, and its fields unless one is wrongly quoted. An empty unquoted field is `None`.
type Record = (u64, Option<Vec<Option<String>>>);

/// `None` if the text ends inside quotes.
fn serial(text: &str) -> Option<Vec<Record>> {
    let (mut characters, mut line, mut records) = (text.chars().peekable(), 1, Vec::new());
    while characters.peek().is_some() {
        let (first_line, mut fields, mut is_good) = (line, Vec::new(), true);
        loop {
            let mut quoted = characters.next_if_eq(&'"').map(|_| String::new());
            while let Some(inside) = &mut quoted {
                let character = characters.next()?;
                if character == '"' && characters.next_if_eq(&'"').is_none() {
                    break;
                }
                line += u64::from(character == '\n');
                inside.push(character);
            }
            let bare: String = std::iter::from_fn(|| characters.next_if(|next| !",\n".contains(*next))).collect();
            let is_last = characters.next() != Some(',');
            let bare = if is_last { bare.trim_end_matches('\r') } else { &bare };
            is_good &= quoted.is_none() || bare.is_empty();
            fields.push(quoted.or((!bare.is_empty()).then(|| bare.to_owned())));
            if is_last {
                break;
            }
        }
        line += 1;
        records.push((first_line, is_good.then_some(fields)));
    }
    Some(records)
}

#[test]
fn random_csv_reads_as_it_does_serially() {
    let mut random = StdRng::seed_from_u64(2);
    let tokens =
        ["a", "é", "0123456789abcdefghijklmnopqrstuvwxyz", ",", ",", "\n", "\r\n", "\"", "\"", "\"\"", ",\"", "x\","];
    for _ in 0..400 {
        let body: String = (0..random.random_range(0..120)).map(|_| *tokens.choose(&mut random).unwrap()).collect();
        let text = format!("x,y\n{body}");
        let mut import = import("a Utf8, b Utf8", "'max_errors':1000,'escapes':'none'");
        let (mut rows, mut bad_lines) = (String::new(), Vec::new());
        let records = serial(&text);
        for (line, fields) in records.iter().flatten() {
            match fields.as_deref() {
                Some([a, b]) => rows += &format!("{}\n", serde_json::json!({"a": a, "b": b})),
                Some(fields) if fields.iter().flatten().all(String::is_empty) => {}
                _ => bad_lines.push(*line),
            }
        }
        for (threads, chunk_bytes) in [(1, 1 << 16), (3, random.random_range(1..200))] {
            (import.threads, import.chunk_bytes) = (threads, chunk_bytes);
            assert_eq!(import.read([bytes(&text)]).is_ok(), records.is_some(), "{text:?}");
            if records.is_some() {
                assert_eq!(import.printed(OutputFormat::JsonUnicode), rows, "{text:?}");
                assert_eq!(
                    import.received.lock().rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(),
                    bad_lines,
                    "{text:?}"
                );
            }
        }
    }
}

#[test]
fn damaged_json_reads_the_same_in_any_chunks() {
    let mut random = StdRng::seed_from_u64(3);
    let lines = "{\"a\":1,\"b\":\"x\\n\"}\n{\"b\":[1,{\"c\":\"]\"}], \"a\":-2}\n{}\n".repeat(3);
    let array = format!("[{}]", lines.trim_end().replace('\n', ",\n"));
    for _ in 0..400 {
        let mut text = [&lines, &array].choose(&mut random).unwrap().as_bytes().to_vec();
        for _ in 0..3 {
            *text.choose_mut(&mut random).unwrap() = *b"{}[]\":,\\\n 1\xFF".choose(&mut random).unwrap();
        }
        let mut import = import("a Int32, b Utf8", "'format':'json','max_errors':2");
        let whole = import.of(&text);
        import.chunk_bytes = random.random_range(1..60);
        let place = |result: &str| result.split(", got").next().unwrap().to_owned();
        assert_eq!(place(&import.of(&text)), place(&whole), "{}", text.escape_ascii());
        assert!(!whole.contains("panicked"));
    }
}

#[test]
fn fields_that_all_end_in_a_line_break_are_cut_correctly() {
    let mut import = import("v Utf8", "");
    import.chunk_bytes = 2001;
    assert_eq!(import.of("\"a\n\"\n".repeat(1500)), ["\"a\\n\""; 1500].join(" | "));
}

#[test]
fn the_first_error_wins_across_runs_and_chunks() {
    let row = |line: usize| if line.is_multiple_of(9000) { "1,x\n".to_owned() } else { format!("{line},{line}\n") };
    let mut import = import("a Int32, b Int32", "");
    for chunk_bytes in [1000, 1 << 20] {
        (import.threads, import.chunk_bytes) = (4, chunk_bytes);
        assert_eq!(
            import.of((1..30_000).map(row).collect::<String>()),
            "error: in:9000: column `b` needs Int32, got \"x\""
        );
    }
}

#[test]
fn sparse_rows_do_not_make_a_huge_batch() {
    let description: Vec<_> = (0..50).map(|index| format!("c{index} Utf8")).collect();
    let import = import(&description.join(", "), "'format':'json'");
    assert_eq!(import.read([bytes("{}\n".repeat(2000))]).unwrap().rows_stored, 2000);
    assert!(import.received.lock().batches.iter().all(|(.., batch)| batch.num_rows() <= 500));
}
