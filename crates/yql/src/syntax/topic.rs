//! CREATE, ALTER and DROP of topics and transfers.

use super::ast::{Change, Setting, Topic, TopicAction, Transfer, TransferLambda};
use super::{Parser, Result};

impl Parser<'_> {
    pub(super) fn topic_statement(&mut self) -> Result<Option<Topic>> {
        Ok(Some(if self.eat("CREATE TOPIC") {
            let (if_not_exists, path) = (self.eat("IF NOT EXISTS"), self.table_path()?);
            let consumers = self.after("(", |parser| parser.until(")", Self::new_consumer))?.unwrap_or_default();
            let settings = TopicAction::Change(changes(self.with_settings()?));
            Topic::Create { path, if_not_exists, actions: [settings].into_iter().chain(consumers).collect() }
        } else if self.eat("ALTER TOPIC") {
            let (if_exists, path) = (self.eat("IF EXISTS"), self.table_path()?);
            Topic::Alter { path, if_exists, actions: self.commas(Self::topic_action)? }
        } else if self.eat("DROP TOPIC") {
            Topic::Drop { if_exists: self.eat("IF EXISTS"), path: self.table_path()? }
        } else {
            return Ok(None);
        }))
    }

    fn new_consumer(&mut self) -> Result<TopicAction> {
        self.expect("CONSUMER")?;
        Ok(TopicAction::AddConsumer(self.name()?, changes(self.with_settings()?)))
    }

    fn topic_action(&mut self) -> Result<TopicAction> {
        if self.eat("ADD") {
            self.new_consumer()
        } else if self.eat("DROP CONSUMER") {
            self.name().map(TopicAction::DropConsumer)
        } else if self.eat("ALTER CONSUMER") {
            Ok(TopicAction::AlterConsumer(self.name()?, self.set_or_reset("SET or RESET")?))
        } else {
            self.set_or_reset("ADD CONSUMER, ALTER CONSUMER, DROP CONSUMER, SET or RESET").map(TopicAction::Change)
        }
    }

    fn set_or_reset(&mut self, expected: &str) -> Result<Vec<Change>> {
        match self.choose(&[("SET", true), ("RESET", false)]) {
            Some(true) => self.parenthesized(Self::setting).map(changes),
            Some(false) => self.parenthesized(|parser| Ok((parser.name()?, None))),
            None => Err(self.expected(expected)),
        }
    }

    pub(super) fn transfer_statement(&mut self) -> Result<Option<Transfer>> {
        Ok(Some(if self.eat("CREATE TRANSFER") {
            let (if_not_exists, path) = (self.eat("IF NOT EXISTS"), self.table_path()?);
            let source = self.expect("FROM").and_then(|()| self.table_path())?;
            let target = self.expect("TO").and_then(|()| self.table_path())?;
            let lambda = self.expect("USING").and_then(|()| self.transfer_lambda())?;
            Transfer::Create { path, if_not_exists, source, target, lambda, settings: changes(self.with_settings()?) }
        } else if self.eat("ALTER TRANSFER") {
            let (path, mut lambda, mut settings) = (self.table_path()?, None, Vec::new());
            self.commas(|parser| {
                match lambda.is_none() && parser.eat("SET USING") {
                    true => lambda = Some(parser.transfer_lambda()?),
                    false => settings.extend(parser.set_or_reset("SET USING, SET or RESET")?),
                }
                Ok(())
            })?;
            Transfer::Alter { path, lambda, settings }
        } else if self.eat("DROP TRANSFER") {
            let (if_exists, path) = (self.eat("IF EXISTS"), self.table_path()?);
            self.refuse(&["CASCADE"])?;
            Transfer::Drop { path, if_exists }
        } else {
            return Ok(None);
        }))
    }

    fn transfer_lambda(&mut self) -> Result<TransferLambda> {
        self.standalone(Self::expr).map(|(expr, text)| TransferLambda { expr, text })
    }
}

fn changes(settings: Vec<Setting>) -> Vec<Change> {
    settings.into_iter().map(|(name, value)| (name, Some(value))).collect()
}
