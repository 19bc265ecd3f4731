//! The parts of a table's definition, as ALTER TABLE changes them and CREATE TABLE first gives them.
//!
//! Names and values are checked here, and the schema that later statements will see is worked out.
//! Rules that depend on rows, or on how the parts fit together, are the store's.

use super::convert::assign;
use super::ddl::declared_column;
use super::setting::choice;
use super::view_table::refuse_annotations;
use super::write::{position, positions};
use super::{Arg, Checker, Object};
use crate::syntax::{Result, ast, fail, fault, suggestion};
use crate::{Alteration, Partitioning, Statement, TableKind, TableSchema, Value};
use itertools::Itertools;
use std::{collections::BTreeSet, sync::Arc};
use weir_types::text::MICROS_PER_SECOND;
use weir_types::{Column, YqlType};

impl Checker<'_> {
    pub(super) fn alter_table(&mut self, name: &ast::Name, actions: &[ast::Alteration]) -> Result<Statement> {
        let (path, schema) = self.table(name)?;
        if schema.kind == TableKind::ViewTable {
            return self.alter_view_table(name, actions);
        }
        let (mut schema, mut alterations, mut partitioning) =
            (TableSchema::clone(&schema), Vec::new(), Partitioning::default());
        let mut new_path = path.clone();
        for action in actions {
            match action {
                ast::Alteration::Rename(to) => {
                    new_path = self.free_path(to)?;
                    alterations.push(Alteration::Rename(new_path.clone()));
                }
                ast::Alteration::Set(name, _) | ast::Alteration::Reset(name) if super::ddl::is_fixed(name) => {
                    fail!(name.span, "{} can be given only in CREATE TABLE", name.text)
                }
                ast::Alteration::Set(name, value) => {
                    alterations.extend(self.setting(&schema, &mut partitioning, name, value)?)
                }
                _ => self.alteration(&mut schema, action, &mut alterations)?,
            }
        }
        alterations.extend((partitioning != Partitioning::default()).then_some(Alteration::Partitioning(partitioning)));
        self.names.note_drop(&path);
        self.overlay.insert(path.clone(), None);
        self.temporaries
            .iter_mut()
            .filter(|temporary| **temporary == path)
            .for_each(|temporary| temporary.clone_from(&new_path));
        self.overlay.insert(new_path, Some(Object::Table(Arc::new(schema))));
        Ok(Statement::AlterTable { path, alterations })
    }

    /// Applies any action but a rename or a plain setting to `schema`, and adds what it comes to to `checked`.
    pub(super) fn alteration(
        &mut self,
        schema: &mut TableSchema,
        action: &ast::Alteration,
        checked: &mut Vec<Alteration>,
    ) -> Result<()> {
        let find = |schema: &TableSchema, name: &ast::Name| position(schema, &name.text, name.span);
        let texts = |names: &[ast::Name]| names.iter().map(|name| name.text.clone()).collect();
        let alteration = match action {
            ast::Alteration::AddColumn(definition) => return self.add_column(schema, definition, checked),
            ast::Alteration::DropColumn(name) => {
                let at = find(schema, name)?;
                if schema.key.contains(&at) {
                    fail!(name.span, "column `{}` is part of the primary key, so it cannot be dropped", name.text);
                }
                schema.columns.remove(at);
                schema.key.iter_mut().filter(|key| **key > at).for_each(|key| *key -= 1);
                schema.defaulted.remove(&name.text);
                Alteration::DropColumn(name.text.clone())
            }
            ast::Alteration::NotNull(name, is_required) => {
                let at = find(schema, name)?;
                let ty = &mut schema.columns[at].ty;
                *ty = if *is_required { ty.required().clone() } else { ty.clone().nullable() };
                Alteration::SetNotNull(name.text.clone(), *is_required)
            }
            ast::Alteration::Default(name, value) => {
                let column = schema.columns[find(schema, name)?].clone();
                let value = self.default(schema, &column, value.as_ref())?;
                Alteration::SetDefault(column, value)
            }
            ast::Alteration::Family { column, family } => {
                find(schema, column)?;
                set_family(schema, column, family)?
            }
            ast::Alteration::AddFamily(name, settings) => {
                if !schema.families.insert(name.text.clone()) {
                    fail!(name.span, "family `{}` is already declared", name.text);
                }
                Alteration::Family(
                    name.text.clone(),
                    settings.iter().map(|setting| self.family_setting(setting)).try_collect()?,
                )
            }
            ast::Alteration::AlterFamily(name, setting) => {
                known_family(schema, name)?;
                Alteration::Family(name.text.clone(), vec![self.family_setting(setting)?])
            }
            ast::Alteration::AddIndex { name, columns, cover, is_unique } => {
                positions(schema, columns.iter().chain(cover))?;
                add_index_name(schema, name)?;
                Alteration::AddIndex {
                    name: name.text.clone(),
                    columns: texts(columns),
                    cover: texts(cover),
                    is_unique: *is_unique,
                }
            }
            ast::Alteration::DropIndex(name) => Alteration::DropIndex(remove_name(&mut schema.indexes, "index", name)?),
            ast::Alteration::RenameIndex { from, to } => {
                add_index_name(schema, to)?;
                Alteration::RenameIndex { from: remove_name(&mut schema.indexes, "index", from)?, to: to.text.clone() }
            }
            ast::Alteration::AddChangefeed(name, settings) => {
                Alteration::AddChangefeed(self.add_changefeed(schema, name, settings)?)
            }
            ast::Alteration::DropChangefeed(name) => {
                Alteration::DropChangefeed(remove_name(&mut schema.changefeeds, "changefeed", name)?)
            }
            ast::Alteration::Ttl { after, column, unit, .. } => {
                find(schema, column)?;
                Alteration::SetTtl { column: column.text.clone(), seconds: self.whole_seconds(after)?, unit: *unit }
            }
            ast::Alteration::Reset(name) => Alteration::Reset(super::ddl::setting_name(name)?.into()),
            ast::Alteration::Rename(_) | ast::Alteration::Set(..) => unreachable!("the caller deals with these"),
        };
        checked.push(alteration);
        Ok(())
    }

    fn add_column(
        &mut self,
        schema: &mut TableSchema,
        definition: &ast::ColumnDefinition,
        checked: &mut Vec<Alteration>,
    ) -> Result<()> {
        let (name, at) = (&definition.name, schema.declared().len());
        let column = declared_column(name, &definition.ty)?;
        refuse_annotations(&definition.annotations)?;
        if definition.is_serial || definition.is_key {
            fail!(name.span, "a Serial or key column can be declared only in CREATE TABLE");
        } else if schema.columns.iter().any(|other| other.name == name.text) {
            fail!(name.span, "the table already has a column `{}`", name.text);
        } else if at == crate::limits::TYPE_SIZE as usize {
            fail!(name.span, "a table has at most {at} columns");
        }
        schema.key.iter_mut().filter(|key| **key == at).for_each(|row_number| *row_number += 1);
        schema.columns.insert(at, column.clone());
        let default = self.default(schema, &column, definition.default.as_ref())?;
        checked.push(Alteration::AddColumn(column, default));
        checked.extend(definition.family.as_ref().map(|family| set_family(schema, name, family)).transpose()?);
        Ok(())
    }

    /// Gives the column this default, or none.
    pub(super) fn default(
        &mut self,
        schema: &mut TableSchema,
        column: &Column,
        value: Option<&ast::Expr>,
    ) -> Result<Option<Value>> {
        schema.defaulted.remove(&column.name);
        let Some(value) = value else { return Ok(None) };
        let converted = assign(&self.expr(value)?, column, value.span)?;
        let is_fixed = !converted.facts.reads_clock;
        match self.constant(&Arg::new(converted, value.span)).value()?.as_literal().filter(|_| is_fixed) {
            None => fail!(value.span, "a DEFAULT must be a constant of {}", column.ty.required()),
            Some(Value::Null) => Ok(None),
            Some(literal) => {
                schema.defaulted.insert(column.name.clone());
                Ok(Some(literal.clone()))
            }
        }
    }

    fn whole_seconds(&mut self, interval: &ast::Expr) -> Result<u64> {
        let second = i128::from(MICROS_PER_SECOND);
        match self.constant_count(interval)? {
            Some((YqlType::Interval | YqlType::Interval64, micros)) if micros >= 0 && micros % second == 0 => {
                Ok((micros / second) as u64)
            }
            _ => fail!(interval.span, "expected whole seconds, none or more, as in Interval(\"P7D\")"),
        }
    }

    fn family_setting(&mut self, (name, value): &ast::Setting) -> Result<(String, String)> {
        let (upper, codecs) = (name.text.to_uppercase(), ["off", "lz4", "zstd"]);
        let text = match &*upper {
            "COMPRESSION" => format!("{:?}", codecs[choice(value, &codecs)?]),
            "COMPRESSION_LEVEL" => Arg::new(self.expr(value)?, value.span).integer()?.to_string(),
            "DATA" | "CACHE_MODE" => format!("{:?}", Arg::new(self.expr(value)?, value.span).text()?),
            _ => fail!(name.span, "unknown family setting `{}`", name.text),
        };
        Ok((upper, text))
    }
}

fn known_family(schema: &TableSchema, family: &ast::Name) -> Result<()> {
    if family.text != "default" && !schema.families.contains(&family.text) {
        fail!(family.span, "family `{}` is not declared", family.text);
    }
    Ok(())
}

pub(super) fn set_family(schema: &TableSchema, column: &ast::Name, family: &ast::Name) -> Result<Alteration> {
    known_family(schema, family)
        .map(|()| Alteration::SetFamily { column: column.text.clone(), family: family.text.clone() })
}

/// An index and a changefeed are both read at `table/name`, so they cannot share a name.
pub(super) fn check_unused(schema: &TableSchema, name: &ast::Name) -> Result<()> {
    for (names, noun) in [(&schema.indexes, "an index"), (&schema.changefeeds, "a changefeed")] {
        if names.contains(&name.text) {
            fail!(name.span, "the table already has {noun} `{}`", name.text);
        }
    }
    Ok(())
}

fn add_index_name(schema: &mut TableSchema, name: &ast::Name) -> Result<()> {
    check_unused(schema, name).map(|()| _ = schema.indexes.insert(name.text.clone()))
}

fn remove_name(names: &mut BTreeSet<String>, noun: &str, name: &ast::Name) -> Result<String> {
    let removed = names.take(&name.text);
    removed
        .ok_or_else(|| fault!(name.span, "the table has no {noun} `{}`{}", name.text, suggestion(&name.text, &*names)))
}
