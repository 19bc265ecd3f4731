//! Queries over in-memory tables. Whatever can run without a planner runs both ways, and must agree.

mod cases;
mod database;
mod kernels;
mod properties;
mod pushdown;
mod transform;
mod view_tables;

use database::Database;
use itertools::Itertools;

impl goldenscript::Runner for Database {
    fn run(&mut self, command: &goldenscript::Command) -> Result<String, Box<dyn std::error::Error>> {
        let results = match self.execute(&command.name) {
            Ok(results) => results,
            Err(error) => return Ok(format!("error: {}", error.message.lines().next().unwrap_or_default())),
        };
        let tables = results.iter().map(|(columns, rows)| {
            let header = columns.iter().map(|column| format!("{}: {}", column.name, column.ty)).join(" | ");
            [header].into_iter().chain(rows.iter().map(|row| row.iter().join(" | "))).join("\n")
        });
        Ok(tables.collect_vec().join("\n"))
    }
}

macro_rules! scripts {
    ($($name:ident),+) => {$(
        #[test]
        fn $name() {
            goldenscript::run(&mut Database::default(), concat!("tests/scripts/", stringify!($name))).unwrap();
        }
    )+};
}

scripts!(operators, conversions, select, joins, aggregates, windows, containers, strings, times, json, sheet);
