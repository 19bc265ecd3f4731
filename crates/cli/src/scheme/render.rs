//! Listings and descriptions, as text and as JSON.

use super::{Describe, Format, List, described};
use crate::access::{permissions_of, permissions_text};
use crate::database::Database;
use crate::failure::Failure;
use crate::pretty::{boxed, printable, printable_lines, size};
use crate::topic::describe::{topic_json, topic_text, transfer_json, transfer_text};
use itertools::Itertools;
use serde_json::{Value, json};
use std::io::IsTerminal;
use weir_server::protocol::{Entry, EntryKind, PathDescription, TableDescription, ViewTableDescription};
use weir_types::access::Rights;

impl List {
    pub(super) fn render(&self, entries: &[Entry]) -> String {
        let in_one_line = !self.one_a_line && !self.recursive && std::io::stdout().is_terminal();
        match self.format {
            Format::Json => entries_json(entries).to_string(),
            Format::Pretty if self.long => entries_table(entries),
            Format::Pretty => entries.iter().map(|entry| &entry.path).join(if in_one_line { "  " } else { "\n" }),
        }
    }
}

impl Describe {
    pub(super) fn text(&self, database: &Database) -> Result<String, Failure> {
        let text = self.render(&described(database, &self.path)?);
        let Some(own) = self.permissions.then(|| permissions_of(database, &self.path)).transpose()? else {
            return Ok(text);
        };
        if self.format == Format::Pretty {
            return Ok(format!("{text}\n\n{}", permissions_text(&own)));
        }
        let by_role = |entries: Vec<(String, Rights)>| {
            Value::from_iter(entries.into_iter().map(|(role, rights)| (role, rights.names())))
        };
        let mut fields: Value = serde_json::from_str(&text).expect("it was just written as JSON");
        fields["owner"] = own.owner.into();
        fields["permissions"] = by_role(own.granted);
        fields["effective_permissions"] = by_role(own.effective);
        fields["inherits_permissions"] = own.inherits.into();
        Ok(fields.to_string())
    }

    pub(super) fn render(&self, description: &PathDescription) -> String {
        match (description, self.format) {
            (PathDescription::Directory { name, entries }, Format::Pretty) => {
                format!("<dir> {name}\n\nChildren:\n{}", entries_table(entries))
            }
            (PathDescription::Directory { name, entries }, Format::Json) => {
                json!({"type": "dir", "name": name, "children": entries_json(entries)}).to_string()
            }
            (PathDescription::View { name, text }, Format::Pretty) => {
                format!("<view> {name}\n\nQuery text:\n{}", printable_lines(text))
            }
            (PathDescription::View { name, text }, Format::Json) => {
                json!({"type": "view", "name": name, "query": text}).to_string()
            }
            (PathDescription::Topic(topic), Format::Pretty) => topic_text(topic, self.stats || self.partition_stats),
            (PathDescription::Topic(topic), Format::Json) => topic_json(topic).to_string(),
            (PathDescription::Transfer(transfer), Format::Pretty) => transfer_text(transfer),
            (PathDescription::Transfer(transfer), Format::Json) => transfer_json(transfer).to_string(),
            (PathDescription::Table(table @ TableDescription { view: Some(view), .. }), Format::Pretty) => {
                view_text(table, view)
            }
            (PathDescription::Table(table), Format::Pretty) => self.table_text(table),
            (PathDescription::Table(table), Format::Json) => table_json(table).to_string(),
        }
    }

    fn table_text(&self, table: &TableDescription) -> String {
        let columns = table.columns.iter().enumerate().map(|(position, column)| {
            let key = table.key.iter().position(|&key| key == position).map(|index| format!("K{index}"));
            [
                printable(&column.name),
                column.ty.to_string(),
                column.family.as_deref().map(printable).unwrap_or_default(),
                key.unwrap_or_default(),
            ]
        });
        let mut sections = vec![
            format!("<table> {}", table.name),
            format!("Columns:\n{}", boxed(["Name", "Type", "Family", "Key"], columns)),
        ];
        let mut section = |title: &str, lines: Vec<String>| {
            sections.extend(
                (!lines.is_empty())
                    .then(|| format!("{title}:\n{}", lines.iter().map(|line| printable(line)).join("\n"))),
            );
        };
        let defaults = table.columns.iter().filter_map(|column| match &column.default {
            Some(value) => Some(format!("{} = {value}", column.name)),
            None => column.is_serial.then(|| format!("{} is Serial", column.name)),
        });
        section("Defaults", defaults.collect());
        let indexes = table.indexes.iter().map(|index| {
            let unique = if index.unique { " UNIQUE" } else { "" };
            let cover =
                if index.cover.is_empty() { String::new() } else { format!(" COVER ({})", index.cover.join(", ")) };
            format!("{} GLOBAL{unique} ON ({}){cover}", index.name, index.columns.join(", "))
        });
        section("Views", table.views.clone().unwrap_or_default());
        section("Indexes", indexes.collect());
        section(
            "Changefeeds",
            table.changefeeds.iter().map(|(name, mode)| format!("{name} ({})", mode.name())).collect(),
        );
        section(
            "Column families",
            table.families.iter().map(|(name, settings)| format!("{name} ({settings})")).collect(),
        );
        section("Settings", table.settings.iter().map(|(name, value)| format!("{name} = {value}")).collect());
        let partitions = &table.partitions;
        if self.stats {
            sections.push(format!(
                "Table stats:\nPartitions count: {}\nNumber of rows: {}\nApproximate size: {}\nCreated: {}",
                partitions.len(),
                partitions.iter().map(|partition| partition.rows).sum::<u64>(),
                size(partitions.iter().map(|partition| partition.bytes).sum()),
                humantime::format_rfc3339_seconds(table.created),
            ));
        }
        if self.partition_stats {
            let rows = partitions.iter().zip(1..).map(|(partition, number): (_, u64)| {
                let start = printable(&partition.start.join(", "));
                [number.to_string(), start, partition.rows.to_string(), size(partition.bytes)]
            });
            sections.push(format!("Partitions:\n{}", boxed(["#", "From", "Rows", "Size"], rows)));
        }
        sections.join("\n\n")
    }
}

fn view_text(table: &TableDescription, view: &ViewTableDescription) -> String {
    let columns = table.columns.iter().zip(&view.fields).map(|(column, (field, policy))| {
        [printable(&column.name), column.ty.to_string(), printable(field), policy.name().into()]
    });
    let partitions = view.partitions.iter().map(|(name, rows)| [printable(name), rows.to_string()]);
    format!(
        "<view table> {}\n\nPhysical table: {}\n\nColumns:\n{}\n\nPartitions:\n{}",
        table.name,
        view.physical_table,
        boxed(["Name", "Type", "Field", "Policy"], columns),
        boxed(["Name", "Rows"], partitions),
    )
}

fn table_json(table: &TableDescription) -> serde_json::Value {
    let columns = table.columns.iter().enumerate().map(|(position, column)| {
        let (field, policy) = table.view.as_ref().map(|view| view.fields[position].clone()).unzip();
        let mut fields = json!({"name": column.name, "type": column.ty.to_string()});
        let given = [
            ("default", json!(column.default)),
            ("family", json!(column.family)),
            ("field", json!(field)),
            ("policy", json!(policy.map(|policy| policy.name()))),
            ("serial", json!(column.is_serial.then_some(true))),
        ];
        given.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| fields[name] = value);
        fields
    });
    if let Some(view) = &table.view {
        let partitions = view.partitions.iter().map(|(name, rows)| json!({"name": name, "rows": rows}));
        return json!({
            "type": "view table",
            "name": table.name,
            "physical_table": view.physical_table,
            "columns": columns.collect_vec(),
            "partitions": partitions.collect_vec(),
        });
    }
    json!({
        "type": "table",
        "name": table.name,
        "columns": columns.collect_vec(),
        "primary_key": table.key.iter().map(|&position| &table.columns[position].name).collect_vec(),
        "indexes": table.indexes,
        "changefeeds": table.changefeeds.iter().map(|(name, mode)| (name, mode.name())).collect::<serde_json::Value>(),
        "families": table.families.iter().cloned().collect::<serde_json::Value>(),
        "settings": table.settings.iter().cloned().collect::<serde_json::Value>(),
        "partitions": table.partitions,
    })
}

pub(super) fn type_name(entry: &Entry) -> &'static str {
    match entry.kind {
        EntryKind::Directory => "dir",
        EntryKind::Table { .. } => "table",
        EntryKind::View { .. } => "view",
        EntryKind::Topic { .. } => "topic",
        EntryKind::Transfer { .. } => "transfer",
    }
}

fn entries_json(entries: &[Entry]) -> serde_json::Value {
    entries.iter().map(|entry| json!({"type": type_name(entry), "path": entry.path})).collect()
}

pub(super) fn entries_table(entries: &[Entry]) -> String {
    let rows = entries.iter().map(|entry| {
        let (bytes, created) = match entry.kind {
            EntryKind::Directory => Default::default(),
            EntryKind::View { created } | EntryKind::Transfer { created } => {
                (String::new(), humantime::format_rfc3339_seconds(created).to_string())
            }
            EntryKind::Table { bytes, created } | EntryKind::Topic { bytes, created } => {
                (size(bytes), humantime::format_rfc3339_seconds(created).to_string())
            }
        };
        [type_name(entry).into(), entry.owner.clone().unwrap_or_default(), bytes, created, entry.path.clone()]
    });
    boxed(["Type", "Owner", "Size", "Created", "Name"], rows)
}
