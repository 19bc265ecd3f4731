//! Runs the YQL examples in `../shared/reference/yql-cases.jsonl`, where that file is present.

use crate::sandbox::{Sandbox, repository};
use serde_json::Value;
use std::path::PathBuf;

#[test]
fn every_example_gives_its_rows() {
    let shared = std::env::var_os("WEIR_SHARED").map_or(repository().join("../shared"), PathBuf::from);
    let Ok(cases) = std::fs::read_to_string(shared.join("reference/yql-cases.jsonl")) else { return };
    let sandbox = Sandbox::new();
    let mut wrong = Vec::new();
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let name = case["name"].as_str().unwrap().to_owned();
        let run = |text| sandbox.try_sql("json-unicode", &format!("PRAGMA TablePathPrefix = '{name}';\n{text}"));
        let setup = case["setup"].as_str().into_iter().flat_map(|setup| setup.split("\n---\n"));
        let failed_setup = setup.map(run).find(|output| !output.status.success());
        let is_set_up = failed_setup.is_none();
        let output = failed_setup.unwrap_or_else(|| run(case["query"].as_str().unwrap()));
        let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        let rows: Value = stdout.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()).collect();
        let is_right = match case["error"].as_bool() {
            Some(true) => !output.status.success() && !stderr.starts_with("Status: INTERNAL_ERROR"),
            _ => output.status.success() && rows == case["rows"],
        };
        if stderr.starts_with("Status: UNSUPPORTED") || !(is_set_up && is_right) {
            wrong.push(format!("{name}: {rows} {stderr}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
