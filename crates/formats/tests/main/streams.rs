use crate::harness::{Import, bytes, import, stream};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_formats::{Input, Source};

const ID_V: &str = "id Int32!, v Utf8";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

struct ReadWith<F>(F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for ReadWith<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0(out)
    }
}

/// Gives `text`, and then nothing until `is_over`.
fn then_silence(text: &'static str, import: &Arc<Import>, is_over: fn(&Import) -> bool) -> Input {
    let import = import.clone();
    stream(text.as_bytes().chain(ReadWith(move |_: &mut [u8]| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        if is_over(&import) { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) }
    })))
}

#[test]
fn compression_and_encodings_are_undone() {
    let (zipped, zstd) = (gzip("1,a\n"), zstd::encode_all(&b"1,a\n"[..], 1).unwrap());
    import(ID_V, "").check(&[
        ([zipped.clone(), gzip("2,b")].concat(), r#"1,"a" | 2,"b""#),
        (zipped[..zipped.len() - 6].to_vec(), "error: the gzip data is cut off"),
        ([&zipped[..], b"trailing garbage"].concat(), "error: the gzip data is damaged"),
        (zstd.repeat(2), r#"1,"a" | 1,"a""#),
        (zstd[..zstd.len() - 1].to_vec(), "error: the zstd data is cut off"),
        (utf16("\u{FEFF}1,é\r\n"), r#"1,"é""#),
        (b"1,\xE9\n".to_vec(), "error: --encoding windows-1252"),
        (b"PK\x03\x04".to_vec(), "error: a zip archive"),
    ]);
    import(ID_V, "'encoding':'latin1'").check(&[(b"1,\xE9\n", r#"1,"é""#)]);
    import(ID_V, "'encoding':'shift_jis'").check(&[(b"1,a\n2,\x81\n", "error: in:2: the text is not valid Shift_JIS")]);
}

#[test]
fn a_stream_may_pause_between_any_two_bytes() {
    let text = "id,v\r\n1,\"é\n\"\r\n";
    for input in
        [text.into(), gzip(text), zstd::encode_all(text.as_bytes(), 1).unwrap(), utf16(&format!("\u{FEFF}{text}"))]
    {
        let (mut rest, mut pause) = (io::Cursor::new(input), false);
        let halting = ReadWith(move |out: &mut [u8]| {
            pause = !pause;
            if pause { Err(ErrorKind::WouldBlock.into()) } else { rest.read(&mut out[..1]) }
        });
        assert_eq!(import(ID_V, "'header':true").of_all([stream(halting)]), r#"1,"é\n""#);
    }
}

#[test]
fn three_lines_then_silence_are_committed() {
    let import = Arc::new(import(ID_V, "'header':true,'commit_interval':{'secs':0,'nanos':5000000}"));
    let has_three = |import: &Import| import.received.lock().checkpoints.last() == Some(&3);
    let summary = import.read([then_silence("id,v\n1,a\n2,b\n3,c\n4,unfinished", &import, has_three)]);
    assert_eq!(summary.unwrap().rows_stored, 4);
}

#[test]
fn a_checkpoint_covers_a_prefix_of_the_input() {
    let mut import = import("id Int32", "'commit_interval':{'secs':0,'nanos':0}");
    (import.threads, import.chunk_bytes) = (4, 20);
    assert_eq!(import.read([bytes("1\n".repeat(500))]).unwrap().rows_stored, 500);
    let received = import.received.lock();
    let prefixes: Vec<_> = received
        .batches
        .iter()
        .scan(0, |rows, (.., batch)| Some(*rows + batch.num_rows()).inspect(|sum| *rows = *sum))
        .collect();
    assert!(received.checkpoints.len() > 1 && received.checkpoints.iter().all(|rows| prefixes.contains(rows)));
}

#[test]
fn a_silent_stream_can_be_cancelled() {
    let import = Arc::new(import(ID_V, ""));
    let cancel = |import: &Import| {
        import.cancel.store(true, Relaxed);
        false
    };
    assert_eq!(
        import.read([then_silence("1,a\n", &import, cancel)]).unwrap_err().kind,
        weir_types::ErrorKind::Cancelled
    );
}

#[test]
fn an_unclosed_quote_stops_at_the_record_limit() {
    let mut import = import(ID_V, "'escapes':'none'");
    import.chunk_bytes = weir_formats::MAX_RECORD_BYTES;
    let endless = ReadWith(|out: &mut [u8]| Ok(out.len()));
    let result = import.of_all([stream(b"1,a\n2,\"".chain(endless))]);
    assert_eq!(result, "error: in:2: the record is longer than the limit of 64 MB; is a quote left open?");
}

#[test]
fn small_files_load_in_order_as_one_batch() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        Input { name: name.into(), source: Source::Path(directory.path().join(name)) }
    };
    let import = import(ID_V, "'header':true");
    assert_eq!(import.of_all([file("a", "id,v\n1,a"), file("b", ""), file("c", "v;id\nb;2\n")]), r#"1,"a" | 2,"b""#);
    assert_eq!(import.received.lock().batches.len(), 1);
    assert!(import.of_all([file("a", "id,v\n1,a"), file("b", "id,v\nx,a")]).starts_with("error: b:2: "));
    let missing = Input { name: "gone".into(), source: Source::Path(directory.path().join("gone")) };
    assert!(import.of_all([missing]).starts_with("error: gone: No such file"));
    let opened = std::fs::File::open(directory.path().join("a")).unwrap();
    let from_offset = Input { name: "a".into(), source: Source::File { file: opened, offset: 5 } };
    assert_eq!(crate::harness::import(ID_V, "").of_all([from_offset]), r#"1,"a""#);
}
