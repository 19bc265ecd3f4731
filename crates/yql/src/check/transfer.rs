//! CREATE, ALTER and DROP TRANSFER.

use super::object::WRITABLE;
use super::setting::{check_distinct, choice, known_setting};
use super::{Checker, Object};
use crate::syntax::{Result, ast, fail, fault};
use crate::{Statement, TableKind, TableSchema};
use weir_types::text::SECONDS_PER_DAY;
use weir_types::topic::TransferChange;

const SETTINGS: [&str; 6] =
    ["BATCH_SIZE_BYTES", "FLUSH_INTERVAL", "CONSUMER", "STATE", "DIRECTORY", "DEAD_LETTER_TABLE"];

/// Each may also end in `_SECRET_NAME` or `_SECRET_PATH`.
#[rustfmt::skip]
const REMOTE_SETTINGS: [&str; 10] = [
    "CONNECTION_STRING", "ENDPOINT", "DATABASE", "CA_CERT", "TOKEN", "USER", "PASSWORD", "SERVICE_ACCOUNT_ID",
    "INITIAL_TOKEN", "RESOURCE_ID",
];

const LEFT_OUT_SETTINGS: [&str; 3] = ["METRICS_LEVEL", "V_CPU_RATE_LIMIT", "FAILOVER_MODE"];

impl Checker<'_> {
    pub(super) fn transfer_statement(&mut self, statement: &ast::Transfer) -> Result<Option<Statement>> {
        Ok(Some(match statement {
            ast::Transfer::Create { path, if_not_exists, source, target, lambda, settings } => {
                // First, since the source of a remote transfer is not a path of this database.
                let mut changes = self.transfer_changes(settings, true)?;
                if *if_not_exists && matches!(self.find(&self.path(path)?), Some(Object::Transfer(_))) {
                    return Ok(None);
                }
                let (path, topic, (table, schema)) = (self.free_path(path)?, self.topic(source)?, self.table(target)?);
                if topic.rsplit_once('/').is_some_and(|(own, feed)| own == table && schema.changefeeds.contains(feed)) {
                    fail!(source.span, "a transfer from a table's changefeed into the same table would never end");
                }
                let has_directory = changes.iter().any(|change| matches!(change, TransferChange::Directory(_)));
                if self.check_lambda(lambda, &schema)? && !has_directory {
                    fail!(lambda.expr.span, "rows with the member `__ydb_table` need WITH (DIRECTORY = ...)");
                }
                changes.insert(0, TransferChange::Lambda(lambda.text.clone()));
                self.overlay.insert(path.clone(), Some(Object::Transfer(table.clone())));
                Statement::CreateTransfer { path, source: topic, target: table, changes }
            }
            ast::Transfer::Alter { path: name, lambda, settings } => {
                let ((path, target), mut changes) = (self.transfer_at(name)?, self.transfer_changes(settings, false)?);
                if let Some(lambda) = lambda {
                    let schema = self.schema_at((&target, name.span), "table", &WRITABLE)?;
                    self.check_lambda(lambda, &schema)?;
                    changes.insert(0, TransferChange::Lambda(lambda.text.clone()));
                }
                Statement::AlterTransfer { path, changes }
            }
            ast::Transfer::Drop { path, if_exists: true } if self.find(&self.path(path)?).is_none() => return Ok(None),
            ast::Transfer::Drop { path, .. } => {
                let (path, _) = self.transfer_at(path)?;
                self.overlay.insert(path.clone(), None);
                Statement::DropTransfer { path }
            }
        }))
    }

    /// The paths of a transfer and of its table.
    fn transfer_at(&self, name: &ast::Name) -> Result<(String, String)> {
        let path = self.path(name)?;
        let target = |object: &Object| if let Object::Transfer(target) = object { Some(target.clone()) } else { None };
        self.existing_object((&path, name.span), "transfer", target).map(|target| (path, target))
    }

    /// Whether its rows name their tables.
    fn check_lambda(&mut self, lambda: &ast::TransferLambda, target: &TableSchema) -> Result<bool> {
        // As it stands, so that an error points into it; then as it will be run.
        self.enter_transfer();
        self.transformation(&lambda.expr, target)?;
        let alone = super::transformation(&lambda.text, target, self.catalog);
        let outside = |_| fault!(lambda.expr.span, "a transfer's lambda cannot depend on a SELECT or on a parameter");
        Ok(alone.map_err(outside)?.names_tables)
    }

    fn transfer_changes(&mut self, settings: &[ast::Change], is_new: bool) -> Result<Vec<TransferChange>> {
        check_distinct(settings.iter().map(|(name, _)| name))?;
        settings.iter().map(|(name, value)| self.transfer_setting(name, value.as_ref(), is_new)).collect()
    }

    fn transfer_setting(
        &mut self,
        name: &ast::Name,
        value: Option<&ast::Expr>,
        is_new: bool,
    ) -> Result<TransferChange> {
        let upper = name.text.to_uppercase();
        if REMOTE_SETTINGS.contains(&upper.trim_end_matches("_SECRET_NAME").trim_end_matches("_SECRET_PATH")) {
            return Err(name.span.unsupported(format!("{upper}, which is for a topic in another database,")));
        } else if LEFT_OUT_SETTINGS.contains(&&*upper) {
            return Err(name.span.unsupported(upper));
        }
        Ok(match (known_setting(name, "transfer", &SETTINGS)?, value) {
            ("DEAD_LETTER_TABLE", None) => TransferChange::DeadLetterTable(None),
            (_, None) => fail!(name.span, "only DEAD_LETTER_TABLE can be RESET; SET {upper} to another value"),
            ("BATCH_SIZE_BYTES", Some(value)) => TransferChange::BatchSizeBytes(self.count(value, 1..=1 << 30)?),
            ("FLUSH_INTERVAL", Some(value)) => TransferChange::FlushInterval(self.duration(
                value,
                1..=SECONDS_PER_DAY as u64,
                "from a second to a day",
            )?),
            ("CONSUMER", _) if !is_new => fail!(name.span, "CONSUMER can be given only in CREATE TRANSFER"),
            ("CONSUMER", Some(value)) => match self.constant_arg(value)?.text()? {
                consumer if consumer.is_empty() => fail!(value.span, "the name of a consumer cannot be empty"),
                consumer => TransferChange::Consumer(consumer),
            },
            ("STATE", _) if is_new => fail!(name.span, "STATE can be given only in ALTER TRANSFER"),
            ("STATE", Some(value)) => {
                let state = choice(value, &["PAUSED", "ACTIVE"])
                    .or_else(|fault| choice(value, &["STANDBY"]).map(|_| 1).or(Err(fault)));
                TransferChange::Paused(state? == 0)
            }
            ("DIRECTORY", Some(value)) => {
                TransferChange::Directory(self.arg(value).and_then(|path| self.path_in(&path))?)
            }
            (_, Some(value)) => {
                let path = self.arg(value).and_then(|path| self.path_in(&path))?;
                if self.find(&path).is_some() {
                    self.schema_at((&path, value.span), "table", &[TableKind::Table])?;
                }
                TransferChange::DeadLetterTable(Some(path).filter(|path| !path.is_empty()))
            }
        })
    }
}
