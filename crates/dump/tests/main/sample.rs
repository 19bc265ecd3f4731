//! A database with something of everything, and a description of a database that owes nothing to the dump's code.

use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch};
use arrow::compute::concat_batches;
use itertools::Itertools;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;
use weir_files::SimDisk;
use weir_store::*;
use weir_types::text::parse_array;
use weir_types::topic::*;
use weir_types::{Column, YqlType};

pub fn open(disk: &SimDisk) -> Store {
    let clock = Some(Arc::new(1_700_000_000_000_000.into()));
    let options = Options { segment_bytes: 16 << 10, background: false, clock, ..Options::default() };
    Store::open(Arc::new(disk.clone()), "/db", options).unwrap()
}

pub fn values(ty: &YqlType, texts: impl IntoIterator<Item = impl ToString>) -> ArrayRef {
    let texts = texts.into_iter().map(|text| text.to_string()).collect_vec();
    parse_array(ty, texts.iter().map(|text| Some(text.as_bytes()).filter(|text| *text != b"<null>"))).unwrap()
}

/// Gives the table's columns from the position `first` on.
pub fn write(transaction: &mut Transaction, path: &str, first: usize, arrays: Vec<ArrayRef>) {
    let table = transaction.table(path).unwrap();
    let ids = &table.column_ids()[first..][..arrays.len()];
    let batch = RecordBatch::try_new(table.schema(ids).unwrap(), arrays).unwrap();
    transaction.write(table.id, WriteMode::Upsert, ids, &batch).unwrap();
}

pub fn change(store: &Store, work: impl FnOnce(&mut Transaction)) {
    let mut transaction = store.begin();
    work(&mut transaction);
    transaction.commit().unwrap().wait().unwrap();
}

pub fn sample() -> Store {
    let store = open(&SimDisk::new());
    change(&store, add_tables);
    change(&store, add_topics);
    change(&store, |transaction| {
        write(transaction, "shop/orders", 1, vec![values(&YqlType::Utf8, ["oar", "sail", "rope"])]);
        let topic = transaction.topic("shop/events").unwrap();
        let messages = Messages::from_bodies([&b"one"[..], b"", b"\xFF\n"]).unwrap();
        let attributes = vec![vec![("k".into(), b"\0v".into())], Vec::new(), vec![("__key".into(), b"x".into())]];
        let messages = messages.with_attributes(attributes).unwrap().with_create_times(vec![5, 7, 6]).unwrap();
        for (partition, codec) in [(0, Codec::Raw), (2, Codec::Zstd)] {
            let append = Append {
                producer: format!("writer {partition}"),
                partition: Some(partition),
                first_seq_no: Some(40),
                cursor: Some(CursorMove { from: None, to: vec![0xFF, 1] }),
                is_transient: false,
            };
            transaction.append(topic.id, append, store.stage_messages(&topic, &messages, codec).unwrap()).unwrap();
        }
    });
    change(&store, |transaction| {
        let (orders, transfer) =
            (transaction.table("shop/orders").unwrap(), transaction.transfer("shop/load").unwrap());
        let last = RecordBatch::try_new(orders.schema(&orders.key).unwrap(), vec![values(&YqlType::Int32, [3])]);
        transaction.write(orders.id, WriteMode::Delete, &orders.key, &last.unwrap()).unwrap();
        transaction.set_offset(transfer.source, "audit", 2, 3).unwrap();
        transaction.set_offset(transfer.source, "loader", 0, 2).unwrap();
        transaction.advance_transfer(&transfer, 4).unwrap();
        transaction.fail_transfer(&transfer, TransferFailure { message: "not JSON".into(), at: Some((0, 2)) }).unwrap();
    });
    store
}

fn add_tables(transaction: &mut Transaction) {
    use YqlType::*;
    let bytes: ArrayRef = Arc::new(BinaryViewArray::from_iter_values([b"\xFF\0"]));
    let columns = [("id", Int32), ("item", Utf8.nullable()), ("mark", String), ("seen", Uint64.nullable())];
    let orders = TableSpec {
        path: "shop/orders".into(),
        columns: columns.map(|(name, ty)| Column::new(name, ty)).into(),
        key: vec!["id".into()],
        partitions: InitialPartitions::AtKeys(vec![vec![values(&Int32, [2])]]),
        auto_partitioning: AutoPartitioning { by_load: true, min_partitions: 2, ..AutoPartitioning::default() },
        settings: [("KEY_BLOOM_FILTER".into(), "ENABLED".into())].into(),
        alterations: vec![
            Alteration::SetSerial("id".into()),
            Alteration::SetDefault("mark".into(), Some(bytes)),
            Alteration::SetFamily { column: "item".into(), family: "cold".into() },
            Alteration::AddIndex {
                name: "by_item".into(),
                columns: vec!["item".into()],
                cover: vec!["mark".into()],
                is_unique: true,
            },
            Alteration::SetTtl { column: "seen".into(), seconds: 60, unit: Some(TtlUnit::Milliseconds) },
        ],
    };
    transaction.create_table(&orders).unwrap();
    transaction.create_view("shop/cheap", "select * from `shop/orders`").unwrap();
    transaction.create_directory("empty/inside").unwrap();

    #[rustfmt::skip]
    let samples = [
        (Bool, "true"), (Int8, "-128"), (Int16, "7"), (Int64, "-9223372036854775808"), (Uint8, "255"), (Uint16, "65535"),
        (Uint32, "4294967295"), (Uint64, "18446744073709551615"), (Float, "0.1"), (Double, "-0"), (DyNumber, "-1.5e100"),
        (Decimal { precision: 5, scale: 2 }, "-inf"), (Decimal { precision: 35, scale: 0 }, "nan"), (Utf8, "é\n"),
        (Json, "[1,  2.50]"), (JsonDocument, "{\"a\":2}"), (Yson, "{a=1}"), (Uuid, "00112233-4455-6677-8899-aabbccddeeff"),
        (Date, "2105-12-31"), (Datetime, "2024-05-06T07:08:09Z"), (Timestamp, "1970-01-01T00:00:00.000001Z"),
        (Interval, "-PT1.5S"), (Date32, "-144169-01-01"), (Datetime64, "148107-12-31T23:59:59Z"),
        (Timestamp64, "0001-01-01T00:00:00.5Z"), (Interval64, "P100000D"),
    ];
    let column = |ty: &YqlType| Column::new(format!("a {ty}"), ty.clone().nullable());
    let default = |(ty, text): &(YqlType, _)| Alteration::SetDefault(column(ty).name, Some(values(ty, [text])));
    let (columns, alterations) =
        (samples.iter().map(|(ty, _)| column(ty)).collect(), samples.iter().map(default).collect());
    transaction
        .create_table(&TableSpec { path: "types".into(), columns, alterations, ..TableSpec::default() })
        .unwrap();
    let arrays = samples.iter().map(|(ty, text)| values(&column(ty).ty, [text, "<null>", text]));
    write(transaction, "types", 0, arrays.collect());

    let columns = vec![Column::new("n", Int64)];
    transaction.create_table(&TableSpec { path: "manifest.json".into(), columns, ..TableSpec::default() }).unwrap();
    write(transaction, "manifest.json", 0, vec![values(&Int64, (0..5000).map(|n| (9000 - n) / 2))]);
}

fn add_topics(transaction: &mut Transaction) {
    let hours = |count: u64| Some(Duration::from_secs(3600 * count));
    let audit = vec![
        ConsumerChange::ReadFrom(9),
        ConsumerChange::AvailabilityPeriod(hours(9)),
        ConsumerChange::Codecs(vec![Codec::Raw, Codec::Zstd]),
    ];
    let changes = [
        TopicChange::Partitions(3),
        TopicChange::RetentionPeriod(hours(2)),
        TopicChange::RetentionBytes(Some(1 << 30)),
        TopicChange::WriteBytesPerSecond(Some(1 << 20)),
        TopicChange::Codecs(vec![Codec::Raw, Codec::Zstd]),
        TopicChange::Record("metering_mode".into(), Some("request_units".into())),
        TopicChange::AddConsumer("audit".into(), audit),
        TopicChange::AddConsumer("loader".into(), vec![ConsumerChange::Important(true)]),
    ];
    let topic = transaction.create_topic("shop/events", &changes).unwrap();
    let mode = ChangefeedMode::NewImage;
    let feed = ChangefeedSpec {
        name: "feed".into(),
        mode,
        virtual_timestamps: false,
        initial_scan: false,
        changes: Vec::new(),
    };
    transaction.add_changefeed(transaction.table("shop/orders").unwrap().id, &feed).unwrap();
    let changes = [
        TransferChange::Lambda("($m) -> ([])".into()),
        TransferChange::Consumer("loader".into()),
        TransferChange::BatchSizeBytes(99),
        TransferChange::DeadLetterTable(Some("types".into())),
    ];
    transaction.create_transfer("shop/load", topic.id, "shop/orders", &changes).unwrap();
}

/// Everything but ids and times of creation.
pub fn picture(store: &Store) -> String {
    let (mut transaction, mut text) = (store.begin(), String::new());
    let mut line = |item: &dyn std::fmt::Debug| writeln!(text, "{item:?}").unwrap();
    let cells = |batch: &RecordBatch| {
        let rows = (0..batch.num_rows())
            .map(|row| batch.columns().iter().map(move |array| format!("{:?}", array.slice(row, 1))));
        rows.flatten().join("")
    };
    line(&(transaction.list("empty"), transaction.view("shop/cheap").map(|view| view.text.clone())));
    for table in transaction.tables() {
        let indexes = table.indexes.iter().map(|index| (&index.name, &index.columns, &index.cover, index.is_unique));
        line(&(&table.path, &table.columns, &table.key, &table.auto_partitioning, &table.settings, &table.ttl));
        let starts = transaction.statistics(table.id).unwrap().partitions.into_iter().map(|partition| partition.start);
        line(&(indexes.collect_vec(), starts.collect_vec(), transaction.serials(table.id)));
        let batches = transaction.scan_ordered(table.id, &Scan::of(table.column_ids())).unwrap().map(Result::unwrap);
        line(&cells(&concat_batches(&table.schema(&table.column_ids()).unwrap(), &batches.collect_vec()).unwrap()));
    }
    for topic in transaction.topics() {
        let (reader, feed) = (transaction.topic_reader(topic.id).unwrap(), topic.feed.as_ref());
        line(&(&topic.path, topic.to_changes(), feed.map(|feed| feed.mode), reader.producers().collect_vec()));
        for partition in 0..topic.partitions {
            line(&topic.consumers.iter().map(|it| (&it.transfer, reader.position(&it.name, partition))).collect_vec());
            let batches = reader.read(partition, 0, usize::MAX).unwrap();
            line(&cells(&message_columns(&batches, &MessageField::ALL).unwrap()));
        }
    }
    for transfer in transaction.transfers() {
        line(&(transaction.transfer_status(transfer.id), transaction.topic_by_id(transfer.source).unwrap().name()));
        let (id, source, created) = (TransferId(0), TopicId(0), std::time::UNIX_EPOCH);
        line(&Transfer { id, source, created, version: 0, ..Transfer::clone(&transfer) });
    }
    text
}
