//! An open database, and the sessions that use it.

use crate::lake::{Handover, Lakes};
use crate::memory::{MERGE_WIDTH, Memory};
use crate::query::ScriptCache;
use crate::revocation::{Revocable, Watched};
use crate::running::{Listed, Register};
use crate::topics::{Audiences, Quotas};
use crate::transfers::Scheduler;
use crate::{Caller, Cancel, ClientFiles, Cluster};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use parking_lot::Mutex;
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tokio::runtime::Runtime;
use weir_depot::{BucketKeeper, KeeperOptions, Place, S3};
use weir_export::Threads;
use weir_files::OsDisk;
use weir_store::{Event, Pass, Store, Transaction};
use weir_types::Result;

/// Enough for the deepest query that the compiler accepts. Only the part in use costs memory.
pub const STACK_BYTES: usize = 64 << 20;

/// For work that blocks, and so cannot share the engine's own threads.
pub fn threads(count: usize) -> Threads {
    Threads { count, stack_bytes: STACK_BYTES }
}

pub struct Engine {
    pub(crate) store: Store,
    pub(crate) memory: Memory,
    pub(crate) cores: usize,
    pub(crate) runtime: Runtime,
    /// Its real path.
    pub(crate) store_dir: Arc<Path>,
    pub(crate) temp_dir: PathBuf,
    /// Held by a script that runs again after a conflict, so that the losers do not meet again.
    pub(crate) retrying: Mutex<()>,
    pub(crate) audiences: Arc<Audiences>,
    pub(crate) quotas: Quotas,
    pub(crate) transfers: Arc<Scheduler>,
    pub(crate) scripts: ScriptCache,
    pub(crate) lakes: Lakes,
    pub(crate) running: Arc<Register>,
    pub(crate) cluster: OnceLock<Arc<Cluster>>,
    /// `None` while the segments are on this disk.
    pub(crate) keeper: Option<Arc<BucketKeeper>>,
    revocable: Revocable,
    planner: OnceLock<Result<SessionState>>,
}

/// Where a database's segments are to be. By default they stay where they are.
#[derive(Debug, Clone, Default)]
pub struct SegmentSettings {
    pub url: Option<String>,
    /// The disk space for copies.
    pub cache_bytes: Option<u64>,
    /// Where the relative paths in this process's AWS settings start.
    pub directory: PathBuf,
}

/// One caller's use of the engine.
pub struct Session<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) cancel: Cancel,
    pub caller: Caller,
    pub client_files: Option<ClientFiles>,
    pub(crate) pass: Pass,
    pub(crate) handover: Handover,
    pub(crate) listed: Listed<'a>,
    _watched: Option<Watched<'a>>,
}

impl Session<'_> {
    /// A transaction with the caller's rights, whose long steps end when the session is cancelled.
    pub(crate) fn begin(&self) -> Transaction {
        let mut transaction = self.engine.store.begin_as(&self.pass);
        self.bind_cancel(&mut transaction);
        transaction
    }

    /// Goes on with a transaction that an earlier session of the same caller began.
    pub fn resume(&self, transaction: &mut Transaction) -> Result<()> {
        transaction.continue_with(&self.pass).map(|()| self.bind_cancel(transaction))
    }

    /// The engine's planner, within the caller's limit on one query's memory. Ask for it once for each query.
    pub(crate) fn planner(&self) -> Result<Cow<'_, SessionState>> {
        let shared = self.engine.planner()?;
        let Some(bytes) = self.caller.query_memory_bytes else { return Ok(Cow::Borrowed(shared)) };
        let memory = self.engine.memory.for_query(bytes);
        let resources = RuntimeEnv { memory_pool: memory.work.clone(), ..RuntimeEnv::clone(shared.runtime_env()) };
        let mut own = SessionStateBuilder::new_from_existing(shared.clone()).with_runtime_env(resources.into()).build();
        memory.fit(&mut own.config_mut().options_mut().execution, self.engine.cores);
        Ok(Cow::Owned(own))
    }

    fn bind_cancel(&self, transaction: &mut Transaction) {
        let cancel = self.cancel.clone();
        transaction.set_cancel_check(move || cancel.check());
    }
}

impl Engine {
    /// The caller makes sure that no other process has `store_dir` open. Transfers run until [`Self::close`].
    pub fn open(
        store_dir: &Path,
        temp_dir: &Path,
        memory_limit_bytes: u64,
        segments: SegmentSettings,
    ) -> Result<Arc<Self>> {
        let engine = Self::assemble(store_dir, temp_dir, memory_limit_bytes, segments, false)?;
        engine.transfers.start(&engine).map(|()| engine)
    }

    /// For reading what is left of a database whose log is damaged. Every commit fails, and no transfer runs.
    pub fn salvage(store_dir: &Path, temp_dir: &Path, memory_limit_bytes: u64) -> Result<Arc<Self>> {
        Self::assemble(store_dir, temp_dir, memory_limit_bytes, SegmentSettings::default(), true)
    }

    fn assemble(
        store_dir: &Path,
        temp_dir: &Path,
        memory_limit_bytes: u64,
        segments: SegmentSettings,
        salvage: bool,
    ) -> Result<Arc<Self>> {
        let memory = Memory::divide(memory_limit_bytes);
        let cores = std::thread::available_parallelism()?.get();
        weir_types::room::set_room(memory.core_bytes(cores));
        weir_types::turns::set_turns(memory.query_cores(cores));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(cores).thread_name("query").thread_stack_size(STACK_BYTES).enable_time();
        let SegmentSettings { url, cache_bytes: budget_bytes, directory } = segments;
        let options = KeeperOptions { url, budget_bytes, memory_bytes: memory.transit_bytes(), only_reads: salvage };
        let connect = || Ok((S3::of_process(&directory)?, Place::of(store_dir)?));
        let keeper = BucketKeeper::open(Arc::new(OsDisk), store_dir, options, connect)?;
        let options = weir_store::Options { salvage, ..weir_store::Options::with_memory(memory.store_bytes) };
        let store = Store::open_with(Arc::new(OsDisk), store_dir, options, keeper.clone().map(|own| own as _))?;
        let engine = Arc::new(Self {
            lakes: Lakes::new(&store),
            store,
            memory,
            cores,
            runtime: runtime.build()?,
            store_dir: store_dir.canonicalize()?.into(),
            temp_dir: temp_dir.into(),
            retrying: Mutex::new(()),
            audiences: Arc::default(),
            quotas: Quotas::default(),
            transfers: Arc::default(),
            scripts: ScriptCache::default(),
            running: Arc::default(),
            cluster: OnceLock::new(),
            keeper,
            revocable: Revocable::default(),
            planner: OnceLock::new(),
        });
        let (audiences, transfers, own) = (engine.audiences.clone(), engine.transfers.clone(), Arc::downgrade(&engine));
        engine.store.watch(move |event| {
            if let Some(engine) = (event == Event::Catalog).then(|| own.upgrade()).flatten() {
                engine.revocable.review(&engine.store);
            }
            audiences.wake(match event {
                Event::Messages(topic, _) | Event::Offset(topic, _) => Some(topic),
                Event::Catalog => None,
            });
            transfers.notice(event);
        });
        Ok(engine)
    }

    /// `cancel` is cancelled if the caller loses a right that the session has used.
    pub fn session(&self, cancel: Cancel, caller: Caller) -> Session<'_> {
        let pass = Pass::connected(caller.principal);
        let _watched = self.revocable.watch(&self.store, &caller, &pass, &cancel);
        let (handover, listed) = (Handover::default(), Listed::not_yet(self));
        Session { engine: self, cancel, caller, client_files: None, handover, listed, pass, _watched }
    }

    /// For work that the server does in a role's name, with nobody logged in. Each commit checks its rights.
    pub(crate) fn unattended_session(&self, cancel: Cancel, principal: weir_store::Principal) -> Session<'_> {
        let caller = Caller::remote(principal, Arc::default(), Arc::default(), None);
        Session {
            engine: self,
            cancel,
            caller,
            client_files: None,
            handover: Handover::default(),
            listed: Listed::not_yet(self),
            pass: Pass::new(principal),
            _watched: None,
        }
    }

    /// Whether a transfer has messages that it is going to take.
    pub fn has_transfer_work(&self) -> bool {
        self.transfers.has_work()
    }

    pub fn close(&self) -> Result<()> {
        self.transfers.stop();
        self.store.close()
    }

    /// Built on first use, since imports and simple queries need none of it.
    fn planner(&self) -> Result<&SessionState> {
        let built = self.planner.get_or_init(|| {
            let resources = RuntimeEnvBuilder::new()
                .with_memory_pool(self.memory.work.clone())
                .with_temp_file_path(&self.temp_dir)
                .with_max_spill_merge_fan_in(MERGE_WIDTH)
                .with_max_temp_directory_size(u64::MAX);
            let resources = resources.build_arc().map_err(weir_lower::from_datafusion)?;
            let cores = self.memory.query_cores(self.cores);
            let mut planner = crate::query::with_safe_rules(weir_lower::session_state(resources, cores));
            self.memory.fit(&mut planner.config_mut().options_mut().execution, cores);
            Ok(planner)
        });
        built.as_ref().map_err(Clone::clone)
    }
}
