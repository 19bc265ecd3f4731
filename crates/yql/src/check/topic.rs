//! Topics, their consumers, and changefeeds. Rules that depend on what a topic holds are the store's.

use super::alter::check_unused;
use super::setting::{check_distinct, choice, known_setting};
use super::{Checker, Object, TypeClass};
use crate::syntax::ast::{self, TopicAction};
use crate::syntax::{Result, fail, fault};
use crate::{Statement, TableKind, TableSchema};
use itertools::Itertools;
use std::sync::Arc;
use std::time::Duration;
use weir_types::YqlType;
use weir_types::text::{MICROS_PER_SECOND, SECONDS_PER_DAY};
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, Codec, ConsumerChange, MAX_PARTITIONS, TopicChange};

const TOPIC_SETTINGS: [&str; 13] = [
    "min_active_partitions",
    "max_active_partitions",
    "partition_count_limit",
    "retention_period",
    "retention_storage_mb",
    "partition_write_speed_bytes_per_second",
    "partition_write_burst_bytes",
    "supported_codecs",
    "metering_mode",
    "auto_partitioning_strategy",
    "auto_partitioning_up_utilization_percent",
    "auto_partitioning_down_utilization_percent",
    "auto_partitioning_stabilization_window",
];

const CONSUMER_SETTINGS: [&str; 4] = ["important", "read_from", "availability_period", "supported_codecs"];

const CHANGEFEED_SETTINGS: [&str; 12] = [
    "MODE",
    "FORMAT",
    "VIRTUAL_TIMESTAMPS",
    "INITIAL_SCAN",
    "RETENTION_PERIOD",
    "TOPIC_MIN_ACTIVE_PARTITIONS",
    "TOPIC_MAX_ACTIVE_PARTITIONS",
    "TOPIC_AUTO_PARTITIONING",
    "BARRIERS_INTERVAL",
    "RESOLVED_TIMESTAMPS",
    "SCHEMA_CHANGES",
    "AWS_REGION",
];

impl Checker<'_> {
    pub(super) fn topic_statement(&mut self, statement: &ast::Topic) -> Result<Option<Statement>> {
        let (ast::Topic::Create { path: name, .. }
        | ast::Topic::Alter { path: name, .. }
        | ast::Topic::Drop { path: name, .. }) = statement;
        let path = self.path(name)?;
        let found = self.find(&path);
        Ok(Some(match statement {
            ast::Topic::Create { if_not_exists, actions, .. } => {
                let changes = self.topic_changes(actions)?;
                if *if_not_exists && found.and_then(|found| found.kind()) == Some(TableKind::Topic) {
                    return Ok(None);
                }
                self.overlay.insert(self.free_path(name)?, Some(Object::Table(Arc::new(TableSchema::topic()))));
                Statement::CreateTopic { path, changes }
            }
            ast::Topic::Alter { if_exists: true, .. } | ast::Topic::Drop { if_exists: true, .. } if found.is_none() => {
                return Ok(None);
            }
            ast::Topic::Alter { actions, .. } => {
                Statement::AlterTopic { path: self.topic(name)?, changes: self.topic_changes(actions)? }
            }
            ast::Topic::Drop { .. } => {
                self.schema_at((&path, name.span), "topic", &[TableKind::Topic])?;
                self.names.note_drop(&path);
                self.overlay.insert(path.clone(), None);
                Statement::DropTopic { path }
            }
        }))
    }

    /// The path of a topic or a changefeed.
    pub(super) fn topic(&self, name: &ast::Name) -> Result<String> {
        let path = self.path(name)?;
        self.schema_at((&path, name.span), "topic", &[TableKind::Topic, TableKind::Changefeed]).map(|_| path)
    }

    fn topic_changes(&mut self, actions: &[TopicAction]) -> Result<Vec<TopicChange>> {
        let (mut changes, mut set, mut added) = (Vec::new(), Vec::new(), Vec::new());
        for action in actions {
            match action {
                TopicAction::Change(settings) => {
                    for (name, value) in settings {
                        let setting = known_setting(name, "topic", &TOPIC_SETTINGS)?;
                        changes.push(self.topic_setting(setting, value.as_ref())?);
                        set.push(name);
                        check_partitions(&changes, name)?;
                    }
                }
                TopicAction::AddConsumer(name, _) if added.contains(&&name.text) => {
                    fail!(name.span, "consumer `{}` is added twice", name.text)
                }
                TopicAction::AddConsumer(name, settings) => {
                    added.push(&name.text);
                    changes.push(TopicChange::AddConsumer(name.text.clone(), self.consumer_changes(settings)?));
                }
                TopicAction::AlterConsumer(name, settings) => {
                    changes.push(TopicChange::AlterConsumer(name.text.clone(), self.consumer_changes(settings)?));
                }
                TopicAction::DropConsumer(name) => changes.push(TopicChange::DropConsumer(name.text.clone())),
            }
        }
        check_distinct(set).map(|()| changes)
    }

    /// With no value, the change that restores the default.
    fn topic_setting(&mut self, setting: &str, value: Option<&ast::Expr>) -> Result<TopicChange> {
        let mut count = |range| value.map(|value| self.count(value, range)).transpose();
        let limit = |count: Option<u64>| count.filter(|count| *count > 0);
        let word = |words: &[&str]| value.map(|value| choice(value, words).map(|at| words[at].to_owned())).transpose();
        let recorded = match setting {
            "min_active_partitions" => {
                return Ok(TopicChange::Partitions(count(1..=MAX_PARTITIONS.into())?.unwrap_or(1) as u32));
            }
            "retention_period" => return Ok(TopicChange::RetentionPeriod(self.period(value)?)),
            "retention_storage_mb" => {
                return Ok(TopicChange::RetentionBytes(limit(count(0..=u32::MAX.into())?).map(|count| count << 20)));
            }
            "partition_write_speed_bytes_per_second" => {
                return Ok(TopicChange::WriteBytesPerSecond(limit(count(0..=1 << 40)?)));
            }
            "partition_write_burst_bytes" => return Ok(TopicChange::WriteBurstBytes(limit(count(0..=1 << 40)?))),
            "supported_codecs" => return Ok(TopicChange::Codecs(self.codecs(value)?)),
            "max_active_partitions" | "partition_count_limit" => {
                count(0..=u32::MAX.into())?.map(|most| most.to_string())
            }
            "metering_mode" => word(&["reserved_capacity", "request_units"])?,
            "auto_partitioning_strategy" => word(&["disabled", "paused", "scale_up", "scale_up_and_down"])?,
            "auto_partitioning_stabilization_window" => {
                self.period(value)?.map(|period| format!("{}s", period.as_secs()))
            }
            _ => count(0..=100)?.map(|percent| percent.to_string()),
        };
        Ok(TopicChange::Record(setting.into(), recorded))
    }

    fn period(&mut self, value: Option<&ast::Expr>) -> Result<Option<Duration>> {
        value.map(|value| self.duration(value, 1..=u32::MAX.into(), "from a second to 136 years")).transpose()
    }

    fn codecs(&mut self, value: Option<&ast::Expr>) -> Result<Vec<Codec>> {
        let Some(value) = value else { return Ok(Vec::new()) };
        let names = self.constant_arg(value)?.text()?;
        let codecs = names.split(',').filter(|name| !name.trim().is_empty()).map(str::parse::<Codec>);
        let codecs: Vec<_> = codecs.try_collect().map_err(|error| fault!(value.span, "{error}"))?;
        Ok(codecs.into_iter().sorted().dedup().collect())
    }

    fn consumer_changes(&mut self, settings: &[ast::Change]) -> Result<Vec<ConsumerChange>> {
        check_distinct(settings.iter().map(|(name, _)| name))?;
        let change = |(name, value): &ast::Change| {
            let value = value.as_ref();
            Ok(match known_setting(name, "consumer", &CONSUMER_SETTINGS)? {
                "important" => ConsumerChange::Important(value.map_or(Ok(false), |value| self.flag(value))?),
                "read_from" => ConsumerChange::ReadFrom(value.map_or(Ok(0), |value| self.instant(value))?),
                "availability_period" => ConsumerChange::AvailabilityPeriod(self.period(value)?),
                _ => ConsumerChange::Codecs(self.codecs(value)?),
            })
        };
        settings.iter().map(change).collect()
    }

    /// In microseconds.
    fn instant(&mut self, value: &ast::Expr) -> Result<i64> {
        let micros = self.constant_count(value)?.and_then(|(ty, count)| {
            let unit = if ty.is_integer() { MICROS_PER_SECOND } else { ty.unit_micros().filter(|_| ty.is_time())? };
            Some(count * i128::from(unit))
                .filter(|micros| YqlType::Timestamp.range().is_some_and(|range| range.contains(micros)))
        });
        let expected =
            || fault!(value.span, "expected a Datetime, a Timestamp or a count of seconds, from 1970 to 2105");
        micros.map(|micros| micros as i64).ok_or_else(expected)
    }

    pub(super) fn add_changefeed(
        &mut self,
        table: &mut TableSchema,
        name: &ast::Name,
        settings: &[ast::Setting],
    ) -> Result<ChangefeedSpec> {
        if table.is_keyless() {
            fail!(name.span, "a changefeed needs a table with a primary key");
        } else if name.text.contains(|letter: char| letter == '/' || letter.is_control())
            || matches!(&*name.text, "." | "..")
        {
            fail!(name.span, "the name of a changefeed is one part of a path, with no `/`");
        }
        check_unused(table, name)?;
        check_distinct(settings.iter().map(|(name, _)| name))?;
        let (mut mode, mut virtual_timestamps, mut initial_scan, mut changes) = (None, false, false, Vec::new());
        for (name, value) in settings {
            match known_setting(name, "changefeed", &CHANGEFEED_SETTINGS)? {
                "MODE" => {
                    mode = Some(ChangefeedMode::ALL[choice(value, &ChangefeedMode::ALL.map(ChangefeedMode::name))?])
                }
                "FORMAT" => {
                    let others = ["DEBEZIUM_JSON", "DYNAMODB_STREAMS_JSON"];
                    if let Ok(other) = choice(value, &others) {
                        return Err(value.span.unsupported(format!("the changefeed format {}", others[other])));
                    }
                    choice(value, &["JSON"])?;
                }
                "VIRTUAL_TIMESTAMPS" => virtual_timestamps = self.flag(value)?,
                "INITIAL_SCAN" => initial_scan = self.flag(value)?,
                "RETENTION_PERIOD" => {
                    let period = self.duration(value, 1..=30 * SECONDS_PER_DAY as u64, "from a second to 30 days")?;
                    changes.push(TopicChange::RetentionPeriod(Some(period)));
                }
                "TOPIC_MIN_ACTIVE_PARTITIONS" => {
                    changes.push(self.topic_setting("min_active_partitions", Some(value))?)
                }
                "TOPIC_MAX_ACTIVE_PARTITIONS" => {
                    changes.push(self.topic_setting("max_active_partitions", Some(value))?)
                }
                "TOPIC_AUTO_PARTITIONING" => {
                    let strategy = ["disabled", "scale_up"][choice(value, &["DISABLED", "ENABLED"])?];
                    changes.push(TopicChange::Record("auto_partitioning_strategy".into(), Some(strategy.into())));
                }
                other => return Err(name.span.unsupported(other)),
            }
            check_partitions(&changes, name)?;
        }
        let mode = mode.ok_or_else(|| fault!(name.span, "a changefeed needs a MODE, such as 'UPDATES'"))?;
        table.changefeeds.insert(name.text.clone());
        Ok(ChangefeedSpec { name: name.text.clone(), mode, virtual_timestamps, initial_scan, changes })
    }
}

/// Refuses the `last` setting if with it the least count of partitions is above the greatest, which 0 leaves open.
fn check_partitions(changes: &[TopicChange], last: &ast::Name) -> Result<()> {
    let (mut least, mut most) = (0, u32::MAX);
    for change in changes {
        match change {
            TopicChange::Partitions(count) => least = *count,
            TopicChange::Record(name, Some(count))
                if matches!(&**name, "max_active_partitions" | "partition_count_limit") =>
            {
                most = count.parse().ok().filter(|count| (1..most).contains(count)).unwrap_or(most);
            }
            _ => {}
        }
    }
    if least > most {
        fail!(last.span, "the minimum count of partitions is above the maximum");
    }
    Ok(())
}
