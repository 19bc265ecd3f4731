//! The life of the local server.

use crate::sandbox::{Sandbox, WEIR, assert_says, eventually, failed, signal, succeeded};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::{Duration, SystemTime};

/// An import into a new table `t` that has committed the row 1, and waits for more.
fn open_import(sandbox: &Sandbox) -> Child {
    sandbox.sql("create table t (id Int32, primary key (id))");
    let mut import = sandbox.start("import file csv -p t --commit-interval 50ms");
    writeln!(import.stdin.as_mut().unwrap(), "1").unwrap();
    eventually("the first row is in", || sandbox.sql("select id from t") == "1");
    import
}

fn finish_import(sandbox: &Sandbox, mut import: Child) {
    writeln!(import.stdin.take().unwrap(), "2").unwrap();
    succeeded(import.wait_with_output().unwrap());
    assert_eq!(sandbox.sql("select id from t order by id"), "1\n2");
}

#[test]
fn simultaneous_first_calls_start_one_server() {
    let sandbox = Sandbox::new();
    let printed = sandbox.run("for n in 1 2 3 4 5 6 7 8; do weir sql --format csv -s \"select $n\" & done | sort");
    assert_eq!(printed, "1\n2\n3\n4\n5\n6\n7\n8\n");
    assert_eq!(sandbox.servers().len(), 1);
}

#[test]
fn the_server_holds_none_of_its_starters_pipes() {
    // `cat` ends only when every copy of the pipe is closed.
    assert_eq!(Sandbox::new().run("weir sql --format csv -s 'select 1' 2>&1 3>&1 77>&1 | cat"), "1\n");
}

#[test]
fn only_the_owner_can_reach_the_socket_or_the_data() {
    let sandbox = Sandbox::new();
    sandbox.run("umask 0; mkdir $WEIR_DATA; weir sql -s 'create table t (id Int32)'");
    for name in ["run", "run/socket", "store"] {
        assert_eq!(sandbox.data.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn the_default_directory_is_under_the_users_home() {
    let script = "unset WEIR_DATA; weir sql -s 'create table t (id Int32)'; weir stop; find ~ -path '*/weir/store'";
    assert_eq!(Sandbox::new().run(script).lines().count(), 1);
}

#[test]
fn a_long_data_path_works() {
    let mut sandbox = Sandbox::new();
    sandbox.data = sandbox.path(&"a long name/".repeat(30));
    assert_eq!(sandbox.sql("select 1"), "1");
    assert_eq!(sandbox.sql("select 2"), "2");
    assert_eq!(sandbox.servers().len(), 1);
}

#[test]
fn a_killed_server_leaves_a_stale_socket_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let import = open_import(&sandbox);
    signal(sandbox.servers()[0], "KILL");
    assert_says(&failed(import.wait_with_output().unwrap()), "lost the connection");
    assert!(sandbox.data.join("run/socket").exists());
    assert_eq!(sandbox.sql("select id from t"), "1");
}

#[test]
fn stop_cancels_commands_and_returns_once_the_directory_is_free() {
    let sandbox = Sandbox::new();
    sandbox.run("weir stop");
    assert!(!sandbox.data.exists());
    let mut import = open_import(&sandbox);
    let _still_open = import.stdin.take();
    sandbox.run("weir stop");
    assert!(sandbox.directory_is_free());
    assert_says(&failed(import.wait_with_output().unwrap()), "the server was stopped");
    assert_eq!(sandbox.run("weir stop; weir sql --format csv -s 'select id from t'"), "1\n");
}

#[test]
fn an_idle_server_exits_but_a_busy_one_stays() {
    let sandbox = Sandbox::new();
    sandbox.run("weir --idle-exit 2s sql -s 'select 1'");
    let import = open_import(&sandbox);
    std::thread::sleep(Duration::from_millis(3500));
    finish_import(&sandbox, import);
    eventually("the server exits", || sandbox.directory_is_free());
}

#[test]
fn the_server_of_a_deleted_directory_leaves_its_successor_alone() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table old (id Int32)");
    let old_lock = File::open(sandbox.data.join("run/lock")).unwrap();
    fs::remove_dir_all(&sandbox.data).unwrap();
    sandbox.sql("create table new (id Int32)");
    eventually("the first server exits", || old_lock.try_lock().is_ok());
    assert_eq!(sandbox.run("weir scheme ls; weir stop; weir scheme ls"), "new\nnew\n");
}

#[test]
fn a_differing_flag_is_applied_when_idle_and_refused_when_busy() {
    let sandbox = Sandbox::new();
    let import = open_import(&sandbox);
    assert_says(&sandbox.fail("weir --memory-limit 200MB scheme ls"), "another --memory-limit");
    finish_import(&sandbox, import);
    for flags in ["--memory-limit 200MB", "--memory-limit 200MB", ""] {
        assert_eq!(sandbox.run(&format!("weir {flags} scheme ls")), "t\n");
        assert_eq!(sandbox.servers().len(), 2);
    }
}

#[test]
fn a_newer_binary_replaces_the_server_without_killing_commands() {
    let sandbox = Sandbox::new();
    // Copied by another process: a file that this one has open for writing may not be runnable yet.
    sandbox.run(&format!("cp '{WEIR}' newer"));
    File::open(sandbox.path("newer")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    let import = open_import(&sandbox);
    assert_eq!(sandbox.run("./newer scheme ls"), "t\n");
    assert_eq!(sandbox.servers().len(), 1);
    finish_import(&sandbox, import);
    assert_eq!(sandbox.run("./newer scheme ls; weir scheme ls; ./newer scheme ls"), "t\nt\nt\n");
    assert_eq!(sandbox.servers().len(), 2);
}

#[test]
fn serve_takes_over_from_a_background_server_and_ends_on_sigterm() {
    let sandbox = Sandbox::new();
    let import = open_import(&sandbox);
    let mut serve = sandbox.start("serve --memory-limit 300MB");
    finish_import(&sandbox, import);
    assert_says(&BufReader::new(serve.stderr.take().unwrap()).lines().next().unwrap().unwrap(), "serving");
    let background_servers = sandbox.servers();
    assert_eq!(sandbox.sql("select count(*) from t"), "2");
    assert_says(&sandbox.fail("weir serve"), "already running");
    assert_says(&sandbox.fail("weir --memory-limit 200MB scheme ls"), "another --memory-limit");
    assert_eq!(sandbox.servers(), background_servers);
    signal(serve.id(), "TERM");
    assert!(serve.wait().unwrap().success());
}

#[test]
fn a_failed_start_says_why() {
    let sandbox = Sandbox::new();
    assert_says(&sandbox.fail("touch file; weir --data file scheme ls"), "work/file: Not a directory");
    assert_says(&sandbox.fail("mkdir db; touch db/store; weir --data db scheme ls"), "cannot open the database");
}
