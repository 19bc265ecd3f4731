//! An open database, and the sessions that use it.

use crate::memory::{MERGE_WIDTH, Memory};
use crate::topics::{Audiences, Quotas};
use crate::transfers::Scheduler;
use crate::{CallerContext, Cancel};
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tokio::runtime::Runtime;
use weir_export::Threads;
use weir_files::OsDisk;
use weir_store::{Event, Store, Transaction};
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
    pub(crate) store_dir: PathBuf,
    pub(crate) temp_dir: PathBuf,
    /// Held by a script that runs again after a conflict, so that the losers do not meet again.
    pub(crate) retrying: Mutex<()>,
    pub(crate) audiences: Arc<Audiences>,
    pub(crate) quotas: Quotas,
    pub(crate) transfers: Arc<Scheduler>,
    planner: OnceLock<Result<SessionState>>,
}

/// One caller's use of the engine.
pub struct Session<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) cancel: Cancel,
    pub caller: CallerContext,
}

impl Session<'_> {
    /// A transaction whose long steps end when the session is cancelled.
    pub(crate) fn begin(&self) -> Transaction {
        let (mut transaction, cancel) = (self.engine.store.begin(), self.cancel.clone());
        transaction.set_cancel_check(move || cancel.check());
        transaction
    }
}

impl Engine {
    /// The caller makes sure that no other process has `store_dir` open. Transfers run until [`Self::close`].
    pub fn open(store_dir: &Path, temp_dir: &Path, memory_limit_bytes: u64) -> Result<Arc<Self>> {
        let memory = Memory::divide(memory_limit_bytes);
        let cores = std::thread::available_parallelism()?.get();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(cores).thread_name("query").thread_stack_size(STACK_BYTES).enable_time();
        let engine = Arc::new(Self {
            store: Store::open(Arc::new(OsDisk), store_dir, weir_store::Options::with_memory(memory.store_bytes))?,
            memory,
            cores,
            runtime: runtime.build()?,
            store_dir: store_dir.into(),
            temp_dir: temp_dir.into(),
            retrying: Mutex::new(()),
            audiences: Arc::default(),
            quotas: Quotas::default(),
            transfers: Arc::default(),
            planner: OnceLock::new(),
        });
        let (audiences, transfers) = (engine.audiences.clone(), engine.transfers.clone());
        engine.store.watch(move |event| {
            audiences.wake(match event {
                Event::Messages(topic, _) | Event::Offset(topic, _) => Some(topic),
                Event::Catalog => None,
            });
            transfers.notice(event);
        });
        engine.transfers.start(&engine).map(|()| engine)
    }

    pub fn session(&self, cancel: Cancel, caller: CallerContext) -> Session<'_> {
        Session { engine: self, cancel, caller }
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
    pub(crate) fn planner(&self) -> Result<&SessionState> {
        let built = self.planner.get_or_init(|| {
            let resources = RuntimeEnvBuilder::new()
                .with_memory_pool(self.memory.work.clone())
                .with_temp_file_path(&self.temp_dir)
                .with_max_spill_merge_fan_in(MERGE_WIDTH)
                .with_max_temp_directory_size(u64::MAX);
            let resources = resources.build_arc().map_err(weir_lower::from_datafusion)?;
            let cores = self.memory.query_cores(self.cores);
            let mut planner = weir_lower::session_state(resources, cores);
            self.memory.fit(&mut planner.config_mut().options_mut().execution, cores);
            Ok(planner)
        });
        built.as_ref().map_err(Clone::clone)
    }
}
