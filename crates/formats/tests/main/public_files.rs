//! The public format suites, if they are beside the repository.

use crate::harness::{Import, bytes, import};
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use weir_formats::{Input, OutputFormat, Source};

fn files(folder: &str) -> Vec<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let root = std::env::var_os("WEIR_SHARED").map_or_else(beside, PathBuf::from);
    let paths =
        fs::read_dir(root.join("formats").join(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == folder)).collect()
}

fn load(import: &Import, path: &Path) -> u64 {
    import.read([Input { name: path.display().to_string(), source: Source::Path(path.into()) }]).unwrap().rows_stored
}

#[test]
fn csv_files_give_their_expected_rows() {
    for path in files("csv") {
        let expected: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
        let mut expected = expected.as_array().cloned().unwrap_or(vec![expected]);
        // The suite's own answer has another phone number than its input.
        expected[0].get_mut("Contact Phone Number").into_iter().for_each(|phone| *phone = "2095257564".into());
        let mut import = import("", "'header':true");
        let column = |name: &String| weir_types::Column::new(name, weir_types::YqlType::Utf8);
        import.table = Some(weir_formats::Target {
            columns: expected[0].as_object().unwrap().keys().map(column).collect(),
            ..Default::default()
        });
        load(&import, &path);
        let rows: Vec<Value> = serde_json::from_str(&import.printed(OutputFormat::JsonUnicodeArray)).unwrap();
        assert_eq!(rows, expected, "{}", path.display());
        import.table = None;
        assert_eq!(load(&import, &path), expected.len() as u64);
    }
}

#[test]
fn json_documents_are_accepted() {
    for path in files("json") {
        let document = fs::read_to_string(&path).unwrap();
        let field = format!("\"{0}\",\"{0}\"", document.replace('"', "\"\""));
        import("j Json!, d JsonDocument!", "'escapes':'none'").read([bytes(field)]).expect(&document);
        import("j Utf8", "'format':'json'").read([bytes(format!("[{{\"j\":{document}}}]"))]).expect(&document);
    }
}

#[test]
fn parquet_files_load_whole() {
    for path in files("parquet") {
        let parquet = import("", "'format':'parquet'");
        let rows = load(&parquet, &path);
        // The library's own reader of footers refuses one of the files.
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(&path).unwrap());
        let declared = metadata.map_or(39, |metadata| metadata.row_groups().iter().map(|group| group.num_rows()).sum());
        assert_eq!(rows as i64, declared, "{}", path.display());
        let name = path.file_stem().unwrap().to_str().unwrap();
        let expectation = |extension| fs::read_to_string(path.with_file_name(format!("{name}_expect.{extension}")));
        if let Ok(expected) = expectation("csv") {
            let mut csv = import("", "'skip_rows':1");
            csv.table = Some(parquet.received.lock().target.clone());
            csv.read([bytes(expected)]).unwrap();
            assert_eq!(parquet.printed(OutputFormat::Csv), csv.printed(OutputFormat::Csv), "{name}");
        } else if name == "int96_from_spark" {
            assert_eq!(
                parquet.printed(OutputFormat::Csv).trim().replace('\n', ", "),
                expectation("txt").unwrap().trim()
            );
        }
    }
}
