//! An empty directory in which shell commands find `weir` and `ydb`, and a database of their own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");

/// Far longer than anything takes; it only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sandbox {
    root: TempDir,
    pub data: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in ["bin", "work"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        for name in ["weir", "ydb"] {
            symlink(WEIR, root.path().join("bin").join(name)).unwrap();
        }
        Self { data: root.path().join("data"), root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = format!("{}/bin:{}", self.root.path().display(), std::env::var("PATH").unwrap());
        command.env_clear().env("PATH", path).env("HOME", self.root.path()).env("WEIR_DATA", &self.data);
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    pub fn shell(&self, script: &str) -> Output {
        self.command("bash").args(["-o", "pipefail", "-c", script]).output().unwrap()
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        succeeded(self.shell(script))
    }

    /// The standard error of a script that must exit 1.
    #[track_caller]
    pub fn fail(&self, script: &str) -> String {
        failed(self.shell(script))
    }

    pub fn try_sql(&self, format: &str, text: &str) -> Output {
        self.command(WEIR).args(["sql", "--format", format, "-s", text]).output().unwrap()
    }

    /// The rows of a query that must succeed, as CSV without the last line break.
    #[track_caller]
    pub fn sql(&self, text: &str) -> String {
        succeeded(self.try_sql("csv", text)).trim_end().into()
    }

    /// Starts `weir` with a pipe for each of its three streams.
    pub fn start(&self, arguments: &str) -> Child {
        let mut command = self.command(WEIR);
        command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// The process of every server that was started in the background, oldest first.
    pub fn servers(&self) -> Vec<u32> {
        let log = fs::read_to_string(self.data.join("run/server.log")).unwrap_or_default();
        log.lines().filter_map(|line| line.rsplit_once(" as process ")?.1.parse().ok()).collect()
    }

    pub fn directory_is_free(&self) -> bool {
        fs::File::open(self.data.join("run/lock")).unwrap().try_lock().is_ok()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.command(WEIR).arg("stop").output();
    }
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn failed(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(process: u32, name: &str) {
    succeeded(Command::new("bash").args(["-c", &format!("kill -{name} {process}")]).output().unwrap());
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}
