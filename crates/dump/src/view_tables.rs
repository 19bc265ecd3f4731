//! What a view table has beyond an ordinary one. Its partition is its last column, and is saved as any other.
//!
//! A physical table is not saved: its views hold its rows, and restoring the first of them makes it.

use crate::manifest::{self, meaning_of};
use crate::{joined, relative, tables};
use std::sync::Arc;
use weir_store::{Table, Transaction};
use weir_types::Result;
use weir_types::view_table::{Policy, ViewColumn};

pub fn save(transaction: &Transaction, table: &Table, root: &str) -> Option<manifest::ViewTable> {
    let view = transaction.view_table(table.id)?;
    let physical = &transaction.table_by_id(view.physical)?.path;
    Some(manifest::ViewTable {
        physical_table: relative(root, physical).map_or_else(|| format!("/{physical}"), String::from),
        default_policy: view.default_policy.name().into(),
        fields: view.fields.iter().map(|field| (field.name.clone(), field.policy.name().into())).collect(),
    })
}

pub fn create(
    transaction: &mut Transaction,
    saved: &manifest::Table,
    view: &manifest::ViewTable,
    root: &str,
) -> Result<Arc<Table>> {
    let policy = |word: &str| meaning_of(&Policy::ALL.map(|policy| (policy.name(), policy)), word);
    let columns = tables::columns_of(saved)?.into_iter().zip(&view.fields).map(|(column, (field, word))| {
        Ok(ViewColumn { column, policy: Some(policy(word)?), field: Some(field.clone()) })
    });
    let physical =
        view.physical_table.strip_prefix('/').map_or_else(|| joined(root, &view.physical_table), String::from);
    let (path, columns) = (joined(root, &saved.path), columns.collect::<Result<Vec<_>>>()?);
    transaction.create_view_table(&path, &physical, policy(&view.default_policy)?, &columns)
}
