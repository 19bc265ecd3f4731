//! The metrics, as Prometheus reads them. Tables, topics and transfers are named only if the caller may see them.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use weir_engine::{DURATION_BOUNDS, Gate, Interface, Overview, TransferState};
use weir_types::{Result, error};

pub fn text(gate: Arc<Gate>, overview: Overview) -> Result<String> {
    let (mut registry, mut written) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Figures { gate, overview }));
    text::encode(&mut written, &registry).map_err(|_| error!(Internal, "cannot write the metrics"))?;
    Ok(written)
}

struct Figures {
    gate: Arc<Gate>,
    overview: Overview,
}

impl fmt::Debug for Figures {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.overview.fmt(formatter)
    }
}

impl Collector for Figures {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        self.process(&mut page)?;
        self.requests(&mut page)?;
        self.objects(&mut page)
    }
}

impl Figures {
    fn process(&self, page: &mut Page) -> fmt::Result {
        page.series(Gauge, "weir_build_info", "The version", [([("version", env!("CARGO_PKG_VERSION"))], 1)])?;
        let started = self.gate.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        page.single(Gauge, "process_start_time_seconds", "When the server started", started.as_secs())?;
        let (mut system, own) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
        if let Some(process) = system.process(own) {
            page.single(Gauge, "process_resident_memory_bytes", "Memory in use", process.memory())?;
            let mut time = page.0.encode_descriptor("process_cpu_seconds", "CPU time", None, Counter)?;
            time.encode_counter::<NoLabelSet, _, u64>(&(process.accumulated_cpu_time() as f64 / 1000.0), None)?;
        }
        let engine = &self.gate.engine;
        page.single(Gauge, "weir_work_memory_bytes", "Held by queries and imports", engine.work_memory_bytes() as u64)?;
        let free = engine.free_disk_bytes().ok().map(|bytes| ([], bytes));
        page.series(Gauge, "weir_disk_free_bytes", "On the disk of the data directory", free)
    }

    fn requests(&self, page: &mut Page) -> fmt::Result {
        let Gate { engine, refusals, limits, .. } = &*self.gate;
        page.single(Gauge, "weir_requests_running", "Requests from the network", self.gate.running_requests() as u64)?;
        page.single(Gauge, "weir_requests_limit", "How many may run", limits.requests as u64)?;
        page.single(Counter, "weir_requests_refused", "For lack of room", refusals.requests.load(Relaxed))?;
        page.single(Counter, "weir_logins_failed", "Wrong users and passwords", refusals.logins.load(Relaxed))?;

        let counts = Interface::ALL.map(|own| (("interface", own.name()), engine.query_counts(own)));
        let running = counts.iter().map(|(label, counts)| ([*label], counts.running as u64));
        page.series(Gauge, "weir_queries_running", "Queries, imports and other commands", running)?;
        let ended = counts.iter().flat_map(|(label, counts)| {
            counts.by_status.iter().map(|(status, count)| ([*label, ("status", *status)], *count))
        });
        page.series(Counter, "weir_queries", "Those that have ended", ended)?;
        let mut times =
            page.0.encode_descriptor("weir_query_duration_seconds", "How long they took", None, Histogram)?;
        counts.iter().try_for_each(|(label, counts)| {
            let bounds = DURATION_BOUNDS.into_iter().chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(counts.by_duration.iter().copied()).collect();
            let (sum, count) = (counts.total_time.as_secs_f64(), counts.by_duration.iter().sum());
            times.encode_family(&[*label])?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
        })
    }

    fn objects(&self, page: &mut Page) -> fmt::Result {
        let Overview { tables, topics, transfers } = &self.overview;
        let tables = || tables.iter().map(|own| ([("table", &*own.path)], own));
        page.series(Gauge, "weir_table_rows", "Rows", tables().map(|(labels, own)| (labels, own.rows)))?;
        page.series(Gauge, "weir_table_bytes", "Stored size", tables().map(|(labels, own)| (labels, own.bytes)))?;

        let topics = || topics.iter().map(|own| ([("topic", &*own.path)], own));
        let written = topics().map(|(labels, own)| (labels, own.written));
        page.series(Counter, "weir_topic_messages", "All that were ever written", written)?;
        page.series(Gauge, "weir_topic_bytes", "What is retained", topics().map(|(labels, own)| (labels, own.bytes)))?;
        let lags = topics()
            .flat_map(|([topic], own)| own.lags.iter().map(move |(name, lag)| ([topic, ("consumer", &**name)], *lag)));
        page.series(Gauge, "weir_consumer_lag_messages", "Left to read", lags)?;

        let transfers = || transfers.iter().map(|(path, own)| ([("transfer", &**path)], own));
        let lags = transfers().map(|(labels, own)| (labels, own.lag));
        page.series(Gauge, "weir_transfer_lag_messages", "Left to take", lags)?;
        let dead_letters = transfers().map(|(labels, own)| (labels, own.dead_letters));
        page.series(Counter, "weir_transfer_dead_letters", "Messages that were set aside", dead_letters)?;
        let in_state = |state| transfers().map(move |(labels, own)| (labels, u64::from(own.state == state)));
        page.series(Gauge, "weir_transfer_failed", "1 if an error has stopped it", in_state(TransferState::Error))?;
        page.series(Gauge, "weir_transfer_paused", "1 if it is paused", in_state(TransferState::Paused))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn single(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        self.series(kind, name, help, [([], value)])
    }

    fn series<'l, const LABELS: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); LABELS], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        let write = |encoder: &mut prometheus_client::encoding::MetricEncoder, value: u64| match kind {
            Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
            _ => encoder.encode_gauge(&(value as i64)),
        };
        series.into_iter().try_for_each(|(labels, value)| match LABELS {
            0 => write(&mut family, value),
            _ => write(&mut family.encode_family(&labels)?, value),
        })
    }
}
