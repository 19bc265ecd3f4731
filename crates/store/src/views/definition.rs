//! What a view table is, and how its columns are given fields.

use crate::catalog::{ColumnId, Table, TableColumn, TableId};
use crate::defaults::ColumnDefault;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use weir_types::view_table::*;
use weir_types::{Column, Result, YqlType, bail};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ViewTable {
    /// Keyless. Its columns are the declared ones, and then [`ColumnId::PARTITION`].
    pub table: Arc<Table>,
    pub physical: TableId,
    pub default_policy: Policy,
    /// For each declared column.
    pub fields: Vec<ViewField>,
}

/// The column of the physical table that holds a view's column.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ViewField {
    pub name: String,
    pub policy: Policy,
    pub(crate) id: ColumnId,
}

impl ViewTable {
    /// With no declared column yet.
    pub(super) fn new(mut table: Table, physical: TableId, default_policy: Policy) -> Self {
        table.columns.push(TableColumn {
            id: ColumnId::PARTITION,
            name: PARTITION_COLUMN.into(),
            ty: YqlType::Utf8,
            family: None,
            default: Some(ColumnDefault::Cell(DEFAULT_PARTITION.into()).into()),
        });
        Self { table: Arc::new(table), physical, default_policy, fields: Vec::new() }
    }

    /// The column of the physical table that has its values. A partition is told by the row number.
    pub(crate) fn stored(&self, column: ColumnId) -> ColumnId {
        match column {
            ColumnId::ROW_NUMBER | ColumnId::PARTITION => ColumnId::ROW_NUMBER,
            ColumnId(number) => self.fields[number as usize - 1].id,
        }
    }

    /// The declared column that a field holds.
    pub(super) fn column_in(&self, field: &str) -> Option<&TableColumn> {
        self.fields.iter().position(|own| own.name == field).map(|at| &self.table.columns[at])
    }

    /// Adds to `physical` the fields that it lacks. `user_of` names some view's column that a field holds.
    pub(super) fn add_columns(
        &mut self,
        physical: &mut Table,
        columns: &[ViewColumn],
        user_of: impl Fn(&str) -> Option<String>,
    ) -> Result<()> {
        let table = Arc::make_mut(&mut self.table);
        table.columns.reserve_exact(columns.len());
        let partition = table.columns.pop().expect("a view has a partition column");
        for ViewColumn { column, field, .. } in columns {
            let reserved = [NAME_COLUMN, LIKE_COLUMN, PARTITION_COLUMN, PARTITION_COLUMN_ALIAS];
            if let Some(name) = [&column.name].into_iter().chain(field).find(|name| reserved.contains(&name.as_str())) {
                bail!(Scheme, "`{name}` is built into view tables, so a column or field cannot have that name");
            }
            table.add_column(column)?;
        }
        table.columns.push(partition);

        // Named fields are claimed first, so that no earlier column is given one of them.
        let named = columns.iter().filter_map(|declared| Some((declared.field.clone()?, &declared.column.name)));
        let before = self.fields.iter().zip(&table.columns).map(|(field, column)| (field.name.clone(), &column.name));
        let mut taken = HashMap::new();
        for (field, column) in before.chain(named) {
            if let Some(other) = taken.insert(field.clone(), column) {
                bail!(Scheme, "columns `{other}` and `{column}` of `{}` cannot both be in field `{field}`", table.path);
            }
        }

        let mut positions: HashMap<_, _> = physical.columns.iter().map(|field| field.name.clone()).zip(0..).collect();
        let mut last_numbers = HashMap::new();
        self.fields.reserve_exact(columns.len());
        for ViewColumn { column, policy, field } in columns {
            let ty = column.ty.required();
            let other_type = |name: &String| {
                positions.get(name).map(|&at: &usize| physical.columns[at].ty.required()).filter(|held| *held != ty)
            };
            let name = field.clone().unwrap_or_else(|| {
                let (word, last) = (type_word(ty), last_numbers.entry(ty).or_insert(0));
                let mut names = std::iter::repeat_with(|| {
                    *last += 1;
                    format!("v_{last}_y_{word}_id")
                });
                names.find(|name| !taken.contains_key(name) && other_type(name).is_none()).unwrap_or_default()
            });
            if let Some(held) = other_type(&name) {
                let user = user_of(&name).unwrap_or_else(|| "a column of another view".into());
                bail!(
                    Scheme,
                    "column `{}` of `{}` is {ty}, so it cannot be in field `{name}`, which is {held} for {user}",
                    column.name,
                    table.path
                );
            }
            if let Some(word) = field.as_deref().and_then(|field| other_type_word(field, ty)) {
                bail!(
                    Scheme,
                    "column `{}` of `{}` is {ty}, but the name of field `{name}` says {word}",
                    column.name,
                    table.path
                );
            }
            let at = *positions.entry(name.clone()).or_insert(physical.columns.len());
            if at == physical.columns.len() {
                physical.add_column(&Column::new(&name, ty.clone().nullable()))?;
            }
            let policy = policy.unwrap_or(self.default_policy);
            self.fields.push(ViewField { name: name.as_str().into(), policy, id: physical.columns[at].id });
        }
        Ok(())
    }
}

/// The type in a field's name, if it is one that this type is surely not.
fn other_type_word<'a>(field: &'a str, ty: &YqlType) -> Option<&'a str> {
    let word = field.strip_suffix("_id")?.rsplit_once("_y_")?.1;
    let is_other = match word {
        "tint" | "tlong" | "tfloat" | "tdouble" => word != type_word(ty),
        "string" | "utf8" | "dblikebig" => !matches!(ty, YqlType::String | YqlType::Utf8),
        _ => false,
    };
    is_other.then_some(word)
}

/// How a generated field's name spells its type.
fn type_word(ty: &YqlType) -> String {
    match ty {
        YqlType::Int32 => "tint".into(),
        YqlType::Int64 => "tlong".into(),
        YqlType::Float => "tfloat".into(),
        YqlType::Double => "tdouble".into(),
        YqlType::Decimal { precision, scale } => format!("decimal_{precision}_{scale}"),
        _ => ty.to_string().to_lowercase(),
    }
}
