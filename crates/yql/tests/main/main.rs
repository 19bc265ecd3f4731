//! The compiler by itself: its errors, its limits and its manual.

mod editing;
mod limits;

use itertools::Itertools;
use std::sync::Arc;
use weir_types::view_table::ViewColumn;
use weir_types::{Column, Result, YqlType};
use weir_yql::{Catalog, Dialect, Script, Statement, TableKind, TableSchema, Value, normalize_path};

/// The tables `items`, with a key and a changefeed, and `logs/day`, without; a topic, a transfer and a system table.
struct Tables;

impl Catalog for Tables {
    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        let columns = vec![
            Column::new("id", YqlType::Uint64),
            Column::new("name", YqlType::Utf8.nullable()),
            Column::new("price", YqlType::Double.nullable()),
            Column::new("doc", YqlType::Json.nullable()),
        ];
        Some(Arc::new(match path {
            "items" => TableSchema { changefeeds: ["feed".into()].into(), ..TableSchema::new(columns, vec![0]) },
            "logs/day" => TableSchema::new(columns, vec![]),
            "clicks" => TableSchema::topic(),
            ".sys/notes" | "notes" => TableSchema::system(columns),
            ".sys/columns" => {
                let names = ["path", "position", "name", "type", "key", "field", "policy", "physical_table"];
                TableSchema::system(names.map(|name| Column::new(name, YqlType::Utf8)).into())
            }
            _ => return None,
        }))
    }

    /// Has a field for each change.
    fn table_after(&self, _: &str, changes: &[Statement]) -> Result<Arc<TableSchema>> {
        let fields = (1..=changes.len()).map(|number| format!("v_{number}_y_string_id"));
        let names = ["ydbview_name", "ydbview_like", "ydbpartition"].map(String::from).into_iter().chain(fields);
        let columns = names.map(|name| Column::new(name, YqlType::String)).collect();
        Ok(Arc::new(TableSchema { kind: TableKind::Physical, ..TableSchema::new(columns, Vec::new()) }))
    }

    fn transfer(&self, path: &str) -> Option<String> {
        (path == "pump").then(|| "items".into())
    }

    fn paths(&self) -> Vec<String> {
        vec!["items".into(), "logs/day".into()]
    }
}

fn compile(text: &str) -> Result<Script> {
    weir_yql::compile(text, &Tables, Dialect::Query)
}

impl goldenscript::Runner for Tables {
    fn run(&mut self, command: &goldenscript::Command) -> Result<String, Box<dyn std::error::Error>> {
        let list =
            |columns: &[Column]| columns.iter().map(|column| format!("{}: {}", column.name, column.ty)).join(", ");
        let show = |value: &Value| match value {
            Value::Bytes(bytes) => format!("<{}>", bytes.escape_ascii()),
            other => format!("{other:?}"),
        };
        let describe = |statement: &Statement| match statement {
            Statement::Select { columns, .. } => list(columns),
            Statement::CreateTable(table) => {
                format!("create {} split at {:?}", table.path, table.partitioning.split_keys)
            }
            Statement::Write(write) => format!("{:?} {} {:?}", write.mode, write.table, write.columns),
            Statement::CreateTopic { path, changes } | Statement::AlterTopic { path, changes } => {
                format!("topic {path}: {changes:?}")
            }
            Statement::CreateTransfer { path, changes, .. } | Statement::AlterTransfer { path, changes } => {
                format!("transfer {path}: {changes:?}")
            }
            Statement::CreateViewTable { path, physical, default_policy, columns } => {
                let column = |own: &ViewColumn| {
                    format!("{}: {} {:?} {:?}", own.column.name, own.column.ty, own.policy, own.field)
                };
                format!("view {path} in {physical}, {default_policy:?}: {}", columns.iter().map(column).join(", "))
            }
            Statement::AlterTable { alterations, .. } => format!("{alterations:?}"),
            Statement::Export(export) => format!(
                "export {} of {}; quoted {:?}; by {:?}; ordered {}; {}",
                export.columns.len(),
                list(&export.input.columns()),
                export.quoted_by_hand,
                export.partition_by,
                export.is_ordered,
                export.parameters.iter().map(|own| format!("{} = {}", own.name, show(&own.value))).join(", ")
            ),
            _ => "ok".into(),
        };
        Ok(match compile(&command.name) {
            Ok(script) => script.statements.iter().map(describe).join("\n"),
            Err(error) => format!("{:?} {error}", error.kind),
        })
    }
}

macro_rules! scripts {
    ($($name:ident),+) => {$(
        #[test]
        fn $name() {
            goldenscript::run(&mut Tables, concat!("tests/scripts/", stringify!($name))).unwrap();
        }
    )+};
}

scripts!(errors, statements, topics, transfers, exports, view_tables);

#[test]
fn an_error_counts_lines_and_characters() {
    let position = compile("-- é\nSELECT 'é',\tnmae FROM items").unwrap_err().position.unwrap();
    assert_eq!((position.line, position.column), (2, 13));
}

#[test]
fn the_ansi_lexer_quotes_names_and_nests_comments() {
    let script = compile("--!ansi_lexer\nSELECT \"name\" || 'it''s \\' AS \"a\"\"b\" /* /* */ */ FROM items").unwrap();
    assert!(matches!(&script.statements[0], Statement::Select { columns, .. } if columns[0].name == "a\"b"));
}

#[test]
fn the_legacy_dialect_needs_as() {
    assert!(weir_yql::compile("SELECT id n FROM items", &Tables, Dialect::Legacy).is_err());
    assert!(weir_yql::compile("PRAGMA AnsiOptionalAs; SELECT id n FROM items", &Tables, Dialect::Legacy).is_ok());
}

#[test]
fn paths_are_normalised() {
    for (prefix, path, normal) in
        [("", "/local/a//b/", "a/b"), ("a/b", "../c", "a/c"), ("x", "/local", ""), ("/", "local/a", "a")]
    {
        assert_eq!(normalize_path(prefix, path).unwrap(), normal);
    }
    for outside in ["..", "/other/a", "/", "a\0"] {
        assert!(normalize_path("", outside).is_err(), "{outside}");
    }
}

#[test]
fn the_manual_lists_every_function() {
    let path = "../../docs/functions.md";
    if std::env::var_os("UPDATE_GOLDENFILES").is_some() {
        std::fs::write(path, weir_yql::manual()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == weir_yql::manual(),
        "run with UPDATE_GOLDENFILES=1 to refresh {path}"
    );
}

#[test]
fn a_view_follows_its_tables() {
    let text = "PRAGMA TablePathPrefix = 'd'; $p = 'a'; $q = SELECT a.k FROM $p VIEW i; $p = SELECT 1 FROM z; \
        SELECT * FROM $q, $p, b AS t, `/local/b`";
    let moved = |path: &str| path.strip_prefix("d/").filter(|name| *name != "z").map(|name| format!("e`/{name}"));
    let expected = "PRAGMA TablePathPrefix = 'd'; $p = 'a'; $q = SELECT a.k FROM `/local/e\\`/a` VIEW i AS `a`; \
        $p = SELECT 1 FROM z; SELECT * FROM $q, $p, `/local/e\\`/b` AS t, `/local/b`";
    assert_eq!(weir_yql::relocate_view(text, &moved).unwrap(), expected);
}
