//! Compiled scripts, and the cache that spares a client's next run from compiling again.
//!
//! What the catalog shows depends on who asks, so a script is kept for one principal and one version of the catalog.
//! Only scripts that read and write rows are kept: the others may hold a password.

use super::Access;
use super::at_once::AtOnce;
use super::interactive::OpenTransaction;
use super::planned::Plans;
use crate::Session;
use crate::catalog::Tables;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};
use weir_store::{Principal, Transaction};
use weir_types::{Column, Result, bail};
use weir_yql::{Dialect, Script, Statement};

const CACHE_BYTES: u64 = 32 << 20;
/// What a script costs, roughly: for itself with its plans, and for each byte of its text.
const SCRIPT_BYTES: u64 = 32 << 10;
const BYTES_PER_TEXT_BYTE: u64 = 64;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// A set of plans serves one run at a time.
const SPARE_PLANS: usize = 4;

/// All that a script's meaning depends on, besides the catalog.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Text<'a> {
    pub text: &'a str,
    /// The parameters that need no DECLARE.
    pub given: &'a [Column],
    pub dialect: Dialect,
}

pub struct Compiled {
    text: Box<str>,
    given: Box<[Column]>,
    dialect: Dialect,
    principal: Principal,
    pub script: Script,
    catalog_version: Option<u64>,
    /// The script's first transactions, which had ended and were left out.
    pub skipped: usize,
    spare_plans: Mutex<Vec<Plans>>,
    pub at_once: Option<AtOnce>,
}

impl Compiled {
    pub fn new(session: &Session<'_>, transaction: &Transaction, source: Text<'_>, skipped: usize) -> Result<Self> {
        let (Text { text, given, dialect }, tables) = (source, Tables(transaction, session));
        let script = weir_yql::compile_after(text, &tables, dialect, skipped, given)?;
        for statement in &script.statements {
            if let Statement::Export(export) = statement {
                super::export::spec_of(export)?;
            }
        }
        Ok(Self {
            text: text.into(),
            given: given.into(),
            dialect,
            principal: session.caller.principal,
            script,
            catalog_version: transaction.catalog_version(),
            skipped,
            spare_plans: Mutex::default(),
            at_once: None,
        })
    }

    pub fn source(&self) -> Text<'_> {
        Text { text: &self.text, given: &self.given, dialect: self.dialect }
    }

    pub fn is_current(&self, transaction: &Transaction) -> bool {
        self.catalog_version.is_some() && self.catalog_version == transaction.catalog_version()
    }

    pub fn check_access(&self, access: Access) -> Result<()> {
        for statement in self.script.statements.iter().filter(|statement| !statement.ends_transaction()) {
            match (access, statement) {
                (Access::ReadOnly, Statement::Select { .. } | Statement::Export(_)) | (Access::Any, _) => {}
                (Access::ReadOnly, _) => {
                    bail!(Query, "a read only transaction can only SELECT; run changes with `weir sql`")
                }
                (Access::SchemaOnly, Statement::Select { .. } | Statement::Write(_) | Statement::Export(_)) => {
                    bail!(Query, "a scheme query cannot read or write rows; run those statements with `weir sql`")
                }
                (Access::SchemaOnly, _) => {}
            }
        }
        Ok(())
    }

    /// The statements of the script's transaction with this number, with the COMMIT or ROLLBACK that ends it.
    pub fn transaction(&self, number: usize) -> Option<&[Statement]> {
        self.script.statements.split_inclusive(Statement::ends_transaction).nth(number - self.skipped)
    }

    /// Lends the plans that earlier runs have made.
    pub fn with_plans<T>(&self, run: impl FnOnce(&Plans) -> T) -> T {
        let plans = self.spare_plans.lock().pop().unwrap_or_default();
        let outcome = run(&plans);
        let mut spare = self.spare_plans.lock();
        if spare.len() < SPARE_PLANS {
            spare.push(plans);
        }
        outcome
    }

    fn is_worth_keeping(&self) -> bool {
        let is_about_rows = |statement: &Statement| {
            matches!(statement, Statement::Select { .. } | Statement::Write(_)) || statement.ends_transaction()
        };
        self.catalog_version.is_some()
            && !self.script.reads_files
            && self.text.len() <= MAX_TEXT_BYTES
            && !self.script.statements.is_empty()
            && self.script.statements.iter().all(is_about_rows)
    }
}

/// By a hash of the principal and the text. A script that is found is compared, so a collision is only a miss.
pub struct ScriptCache(Cache<u64, Arc<Compiled>, Weight>, foldhash::fast::RandomState);

#[derive(Clone)]
struct Weight;

impl quick_cache::Weighter<u64, Arc<Compiled>> for Weight {
    fn weight(&self, _: &u64, compiled: &Arc<Compiled>) -> u64 {
        SCRIPT_BYTES + BYTES_PER_TEXT_BYTE * compiled.text.len() as u64
    }
}

impl Default for ScriptCache {
    fn default() -> Self {
        Self(Cache::with_weighter((CACHE_BYTES / SCRIPT_BYTES) as usize, CACHE_BYTES, Weight), Default::default())
    }
}

impl ScriptCache {
    /// It may be for another version of the catalog.
    pub(super) fn get(&self, principal: Principal, source: Text<'_>) -> Option<Arc<Compiled>> {
        let found = self.0.get(&self.1.hash_one((principal, source)));
        found.filter(|found| found.principal == principal && found.source() == source)
    }

    fn insert(&self, compiled: Arc<Compiled>) {
        self.0.insert(self.1.hash_one((compiled.principal, compiled.source())), compiled);
    }
}

/// A script that is ready to run, for the caller that prepared it.
pub struct Prepared {
    pub(super) compiled: Arc<Compiled>,
    /// `None` if it came from the cache.
    pub(super) compilation: Option<Duration>,
}

impl Prepared {
    /// Named without the `$`.
    pub fn parameters(&self) -> &[Column] {
        &self.compiled.script.parameters
    }

    /// Those of each SELECT.
    pub fn result_columns(&self) -> impl Iterator<Item = &[Column]> {
        self.compiled.script.statements.iter().filter_map(|statement| match statement {
            Statement::Select { columns, .. } => Some(&columns[..]),
            _ => None,
        })
    }
}

impl Session<'_> {
    /// Compiles a script for the catalog as it is, or as an open transaction sees it.
    pub fn prepare(&self, source: Text<'_>, open: Option<&mut OpenTransaction>) -> Result<Prepared> {
        let (started, mut fresh) = (Instant::now(), None);
        let transaction = match open {
            Some(open) => open.resume(self)?,
            None => fresh.insert(self.begin()),
        };
        let scripts = &self.engine.scripts;
        if let Some(compiled) = scripts.get(self.caller.principal, source).filter(|own| own.is_current(transaction)) {
            return Ok(Prepared { compiled, compilation: None });
        }
        let mut compiled = Compiled::new(self, transaction, source, 0)?;
        let is_kept = compiled.is_worth_keeping();
        compiled.at_once = is_kept.then(|| AtOnce::plan(&compiled.script, transaction)).flatten();
        let compiled = Arc::new(compiled);
        if is_kept {
            scripts.insert(compiled.clone());
        }
        Ok(Prepared { compiled, compilation: Some(started.elapsed()) })
    }
}
