//! Exports of made-up rows into a temporary directory.

use arrow::array::RecordBatch;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tempfile::TempDir;
use weir_export::*;
use weir_formats::Progress;
use weir_types::text::parse_array;
use weir_types::{Column, Result, YqlType, arrow_schema};

pub struct Bench {
    pub root: TempDir,
    pub tree: Arc<dyn Tree>,
    pub shape: Shape,
    pub batches: Vec<Result<RecordBatch>>,
    pub threads: usize,
    pub job_bytes: usize,
    pub cancel: AtomicBool,
}

impl Bench {
    /// A value of `<null>` is NULL.
    pub fn new(columns: &[(&str, YqlType)], rows: &[Vec<String>]) -> Self {
        let columns: Vec<_> = columns.iter().map(|(name, ty)| Column::new(*name, ty.clone().nullable())).collect();
        let arrays = columns.iter().enumerate().map(|(at, column)| {
            let texts = rows.iter().map(|row| Some(row[at].as_bytes()).filter(|text| *text != b"<null>"));
            parse_array(&column.ty, texts).unwrap()
        });
        let batch = RecordBatch::try_new(arrow_schema(&columns), arrays.collect()).unwrap();
        Self::of_batch(columns, batch)
    }

    pub fn of_batch(columns: Vec<Column>, batch: RecordBatch) -> Self {
        let starts = (0..batch.num_rows()).step_by(100);
        Self {
            root: tempfile::tempdir().unwrap(),
            tree: Arc::new(CallerDisk { umask: 0o027, directory: None }),
            shape: Shape { written: (0..columns.len()).collect(), columns, ..Shape::default() },
            batches: starts.map(|start| Ok(batch.slice(start, 100.min(batch.num_rows() - start)))).collect(),
            threads: 3,
            job_bytes: 2000,
            cancel: false.into(),
        }
    }

    /// One text column `v` beside the numbers from 0 in `n`.
    pub fn of_texts<T: ToString>(texts: impl IntoIterator<Item = T>) -> Self {
        let rows: Vec<_> =
            texts.into_iter().zip(0..).map(|(text, n): (T, u32)| vec![n.to_string(), text.to_string()]).collect();
        Self::new(&[("n", YqlType::Int32), ("v", YqlType::Utf8)], &rows)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// The parameters are `name=value`, each after a `&`.
    pub fn stage(&self, parameters: &str) -> Result<Exported> {
        let mut options = ExportOptions::default();
        for (name, value) in parameters.split('&').filter_map(|pair| pair.split_once('=')) {
            options.set_parameter(name, ParameterValue::Text(value.into()))?;
        }
        let spec = serde_json::to_string(&ExportSpec::new(options, self.shape.clone())?).unwrap();
        let environment = [("PATH".into(), std::env::var_os("PATH").unwrap()), ("GREETING".into(), "hello".into())];
        let node = Node {
            name: "n1",
            host_name: "h1",
            tree: self.tree.clone(),
            in_bucket: &|_| Ok(None),
            locate: &|path| Ok(self.root.path().join(path)),
            shell: Ok(Shell { directory: Some(self.root.path()), umask: 0o027, environment: &environment }),
            stream: None,
            threads: Threads { count: self.threads, stack_bytes: 4 << 20 },
            job_bytes: self.job_bytes,
            gathered_bytes: 3 * self.job_bytes,
            cancel: &self.cancel,
            progress: &Progress::default(),
        };
        export(&serde_json::from_str(&spec).unwrap(), node, self.batches.iter().cloned())
    }

    pub fn run(&self, parameters: &str) -> Result<usize> {
        self.stage(parameters)?.publish()
    }

    #[track_caller]
    pub fn bytes(&self, parameters: &str) -> Vec<u8> {
        self.run(&format!("path=out&overwrite=true&{parameters}")).unwrap();
        std::fs::read(self.path("out")).unwrap()
    }

    #[track_caller]
    pub fn text(&self, parameters: &str) -> String {
        String::from_utf8(self.bytes(parameters)).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, parameters: &str, saying: &str) {
        let message = self.run(parameters).unwrap_err().message;
        assert!(message.contains(saying), "{saying:?} is not in {message:?}");
    }

    /// Everything below the directory `name`. A directory has an entry only if it is empty.
    pub fn found(&self, name: &str) -> BTreeMap<String, String> {
        contents(&*self.tree, &self.path(name))
    }
}

pub fn contents(tree: &dyn Tree, directory: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for path in tree.list(directory).unwrap_or_default() {
        let name = path.file_name().unwrap().to_str().unwrap();
        if tree.kind(&path).unwrap() == Some(Kind::Directory) {
            let below = contents(tree, &path);
            found.extend(below.is_empty().then(|| (format!("{name}/"), String::new())));
            found.extend(below.into_iter().map(|(inner, text)| (format!("{name}/{inner}"), text)));
        } else {
            found.insert(name.into(), String::from_utf8_lossy(&tree.read(&path).unwrap_or_default()).into());
        }
    }
    found
}
