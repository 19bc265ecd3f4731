//! Every operation against every kind of caller, and what happens to running work when a right goes.

use crate::sandbox::{assert_says, eventually, failed};
use crate::served::Served;
use std::io::{BufRead, BufReader, Write};

const SCHEMA: &str = r#"
    CREATE TABLE `d/t` (id Int64 NOT NULL, v Utf8, PRIMARY KEY (id), INDEX by_v GLOBAL ON (v));
    ALTER TABLE `d/t` ADD CHANGEFEED feed WITH (MODE = "NEW_IMAGE", FORMAT = "JSON");
    INSERT INTO `d/t` (id, v) VALUES (1, "heron");
    CREATE VIEW `d/view` WITH (security_invoker = TRUE) AS SELECT * FROM `d/t`;
    CREATE TOPIC `d/q` (CONSUMER c);
    CREATE TRANSFER `d/move` FROM `d/q` TO `d/t` USING ($m) -> ([<|id: 2l, v: "egret"u|>]);
    CREATE YDBVIEW `d/card` (name Utf8) viewtable@`d/cards`;
    INSERT INTO `d/card` (name) VALUES ("heron");
"#;

const EVERY_RIGHT: [&str; 10] = [
    "SELECT ROW",
    "UPDATE ROW",
    "ERASE ROW",
    "CREATE DIRECTORY",
    "CREATE TABLE",
    "CREATE QUEUE",
    "REMOVE SCHEMA",
    "DESCRIBE SCHEMA",
    "ALTER SCHEMA",
    "GRANT",
];

/// A command, and the rights on `d` that it takes: all of them, and no others. Where none is listed, any one will do.
const OPERATIONS: &[(&str, &[&str])] = &[
    ("sql -s 'select * from `d/t`'", &["SELECT ROW"]),
    ("sql -s 'select count(*) from `d/t`'", &["SELECT ROW"]),
    ("sql -s 'select v from `d/t` where id = 1'", &["SELECT ROW"]),
    ("sql -s 'select * from `d/t` view by_v where v = \"heron\"'", &["SELECT ROW"]),
    ("sql -s 'select a.v from `d/t` as a join `d/t` as b using (id)'", &["SELECT ROW"]),
    ("sql -s 'select * from `d/view`'", &["SELECT ROW"]),
    ("sql -s 'select * from `d/card`'", &["SELECT ROW"]),
    ("sql -s 'select * from `d/q`'", &["SELECT ROW"]),
    ("sql -s 'select * from `d/t/feed`'", &["SELECT ROW"]),
    ("sql --explain -s 'select * from `d/t`'", &["SELECT ROW"]),
    ("table read d/t", &["SELECT ROW"]),
    ("table read d/t --count-only", &["SELECT ROW"]),
    ("search heron d/t", &["SELECT ROW"]),
    ("export file csv -p d/t", &["SELECT ROW"]),
    ("tools dump -p d -o dump-$RANDOM$RANDOM", &["SELECT ROW"]),
    ("topic read d/q -c c --to-end", &["SELECT ROW"]),
    ("topic read d/t/feed --partition-ids 0 --to-end", &["SELECT ROW"]),
    ("topic consumer offset commit d/q --consumer c --partition 0 --offset 0", &["SELECT ROW"]),
    ("sql -s 'upsert into `d/t` (id, v) values (3, \"a\")'", &["UPDATE ROW"]),
    ("sql -s 'insert into `d/card` (name) values (\"a\")'", &["UPDATE ROW"]),
    ("sql -s 'upsert into `d/t` (id) values (1) returning *'", &["UPDATE ROW", "SELECT ROW"]),
    ("sql -s 'update `d/t` set v = \"b\" where v = \"heron\"'", &["UPDATE ROW", "SELECT ROW"]),
    ("sql -s 'delete from `d/t`'", &["ERASE ROW"]),
    ("sql -s 'delete from `d/cards`'", &["ERASE ROW"]),
    ("sql -s 'delete from `d/t` where v = \"heron\"'", &["ERASE ROW", "SELECT ROW"]),
    ("import file csv -p d/t <<< 4,a", &["UPDATE ROW"]),
    ("import file csv -p d/t --overwrite <<< 4,a", &["UPDATE ROW", "ERASE ROW"]),
    ("import file csv -p d/new --create --header <<< $'a\\n1'", &["CREATE TABLE"]),
    ("tools generate -p d/card --rows 1", &["UPDATE ROW"]),
    ("topic write d/q <<< a", &["UPDATE ROW"]),
    ("sql -s 'create table `d/new` (a Int32); insert into `d/new` (a) values (1)'", &["CREATE TABLE"]),
    ("sql -s 'create table `d/e/new` (a Int32)'", &["CREATE TABLE", "CREATE DIRECTORY"]),
    ("sql -s 'create view `d/new` with (security_invoker = true) as select 1'", &["CREATE TABLE"]),
    ("sql -s 'create ydbview `d/new` (a Int32) viewtable@`d/cards`'", &["CREATE TABLE", "ALTER SCHEMA"]),
    ("topic create d/new", &["CREATE QUEUE"]),
    ("scheme mkdir d/new", &["CREATE DIRECTORY"]),
    (
        "sql -s 'create transfer `d/new` from `d/q` to `d/t` using ($m) -> ([<|id: 5l|>])'",
        &["CREATE TABLE", "SELECT ROW", "ALTER SCHEMA", "UPDATE ROW"],
    ),
    ("sql -s 'alter table `d/t` add column w Int32'", &["ALTER SCHEMA"]),
    ("sql -s 'alter table `d/t` drop changefeed feed'", &["ALTER SCHEMA"]),
    ("sql -s 'alter table `d/t` add index u global unique on (v)'", &["ALTER SCHEMA", "SELECT ROW"]),
    ("sql -s 'alter table `d/t` rename to `d/u`'", &["ALTER SCHEMA", "REMOVE SCHEMA", "SELECT ROW", "CREATE TABLE"]),
    ("sql -s 'alter transfer `d/move` set (state = \"paused\")'", &["ALTER SCHEMA"]),
    ("topic consumer add d/q --consumer new", &["ALTER SCHEMA"]),
    ("table drop d/t", &["REMOVE SCHEMA"]),
    ("sql -s 'drop view `d/view`; drop transfer `d/move`; drop topic `d/q`'", &["REMOVE SCHEMA"]),
    ("scheme rmdir -rf d", &["REMOVE SCHEMA"]),
    ("sql -s 'grant select row on `d/t` to nobody; revoke select row on `d/t` from nobody'", &["GRANT", "SELECT ROW"]),
    ("scheme permissions clear-inheritance d/t", &EVERY_RIGHT),
    ("scheme permissions chown d/t nobody", &EVERY_RIGHT),
    ("scheme describe d/t", &[]),
    ("scheme ls d", &[]),
    ("scheme permissions list d/t", &[]),
    ("sql -s 'describe `d/t`'", &[]),
];

/// No right on any path allows these.
const FOR_ADMINISTRATORS: [&str; 7] = [
    "user create new --no-password",
    "user password nobody --no-password",
    "user create-key nobody -o key-$RANDOM$RANDOM",
    "user create-token nobody -o token-$RANDOM$RANDOM",
    "sql -s 'alter group ADMINS add user owner'",
    "sql -s 'select * from `.sys/auth_groups`'",
    "tools dump --with-users -o dump-$RANDOM$RANDOM",
];

#[track_caller]
fn refused(served: &Served, caller: &str, command: &str) {
    let output = served.shell(&format!("{caller} {command}"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        message.contains("Status: UNAUTH") || message.contains("UNAUTHENTICATED"),
        "{caller} {command}: {output:?}"
    );
    assert_eq!(output.stdout, b"", "{caller} {command}");
}

#[test]
fn each_operation_takes_its_rights_and_no_others() {
    let served = Served::new("--anonymous");
    served.add_users("nobody exact member owner admin dropped barred short");
    served.sql("create group team with user member; alter group ADMINS add user admin; drop user dropped");
    served.sql("alter user barred nologin; grant all on `/local` to barred");
    let reset = |grants: &str| {
        served.run("weir scheme rmdir -rf /local");
        served.sql(&format!("{SCHEMA}; {grants}"));
    };
    for (number, (command, needed)) in OPERATIONS.iter().enumerate() {
        let exactly =
            if needed.is_empty() { EVERY_RIGHT[number % EVERY_RIGHT.len()].into() } else { needed.join(", ") };
        let grants = format!("grant {exactly} on d to exact, team");
        reset(&grants);
        ["as nobody", "as dropped", "as barred"].iter().for_each(|caller| refused(&served, caller, command));
        for right in *needed {
            served.sql(&format!("grant all on d to short; revoke {right} on d from short"));
            refused(&served, "as short", command);
        }
        served.run(&format!("as exact {command}"));
        // Each kind of caller who may do everything takes its turn.
        reset(&grants);
        served.run("weir scheme permissions chown d owner");
        served.run(&format!("{} {command}", ["as member", "as owner", "as admin", "remote"][number % 4]));
    }
    served.sql("grant all on `/local` to owner");
    for command in FOR_ADMINISTRATORS {
        ["as nobody", "as owner", "remote"].iter().for_each(|caller| refused(&served, caller, command));
    }
    FOR_ADMINISTRATORS.iter().for_each(|command| _ = served.run(&format!("as admin {command}")));
}

#[test]
fn what_a_user_may_not_read_shows_nowhere() {
    let served = Served::new("");
    served.add_users("ann");
    served.sql(SCHEMA);
    served.sql(
        "create ydbview `open/card` (name Utf8) viewtable@`d/cards`;
         insert into `open/card` (name) values ('heron chick'); grant select on open, `d/cards` to ann",
    );
    let sql = |text: &str| served.run(&format!("as ann sql --format csv -s '{text}'"));
    assert_eq!(served.run("as ann scheme ls -R"), "d\nd/cards\nopen\nopen/card\n");
    assert_eq!(sql("select path from search(\"heron\")"), "\"open/card\"\n");
    assert_eq!(sql("select name from `d/cards`"), "\"heron chick\"\n");
    assert_eq!(sql("select distinct path from `.sys/columns` order by path"), "\"d/cards\"\n\"open/card\"\n");
    for table in ["transfers", "consumers", "topic_partitions"] {
        assert_eq!(sql(&format!("select * from `.sys/{table}`")), "");
    }
    assert_eq!(sql("select Sid from `.sys/auth_users`"), "\"ann\"\n");
    assert!(!served.run("as ann scheme describe d/cards").contains("d/card\n"));
    served.run("as ann tools dump -o dump; ! grep -r 'd/t\\|d/q' dump/manifest.json");

    // A path that exists and one that does not get the same answer, with no suggestion.
    let answer = |path: &str| served.fail(&format!("as ann sql -s 'select x from `{path}`'")).replace(path, "PATH");
    assert_eq!(answer("d/t"), answer("d/u"));
    assert!(!answer("open/cardd").contains("d/card"));

    served.sql("grant erase row on `d/cards`, open to ann");
    assert_says(&served.fail("as ann sql -s 'delete from `d/cards`'"), "on each of its views");
    assert_eq!(served.sql("select count(*) from `d/card`"), "1");
}

#[test]
fn permissions_follow_a_table_and_end_with_it() {
    let served = Served::new("");
    served.add_users("ann");
    served.sql("create table a (x Int32, primary key (x)); grant select on a to ann; alter table a rename to b");
    served.run("as ann table read b");
    served.run("weir import file csv -p b --create --overwrite --header <<< $'y\\n1'");
    assert_eq!(served.run("as ann table read b --format csv"), "1\n");
    served.sql("drop table b; create table b (x Int32); create table a (x Int32)");
    assert_eq!(served.run("as ann scheme ls"), "");

    served.sql("grant select on a to ann; drop user ann; create user ann");
    refused(&served, "as ann", "scheme ls");
    served.run("rm ~/ann.token; weir user create-token ann -o ~/ann.token");
    assert_eq!(served.run("as ann scheme ls"), "");
}

#[test]
fn running_work_ends_with_the_right_that_it_used() {
    let served = Served::new("");
    served.sql("create topic q (consumer c); create table t (n Int64, primary key (n))");
    served.run("seq 300000 | weir import file csv -p t");
    let takings = [
        "revoke all on `/local` from team",
        "alter group team drop user NAME",
        "drop user NAME",
        "alter user NAME nologin",
    ];
    served.sql("create group team");
    for (number, taking) in takings.iter().enumerate() {
        let name = format!("user{number}");
        served.add_users(&name);
        served.sql(&format!("alter group team add user {name}; grant all on `/local` to team"));
        served.run("weir topic write q <<< first");
        let mut waiting = served.spawn(&format!("exec as {name} topic read q -c c -w --format newline-delimited"));
        let mut stalled =
            served.spawn(&format!("exec as {name} sql --format csv -s 'select a.n from t as a cross join t as b'"));
        let mut importing = served.spawn(&format!("exec as {name} import file csv -p t"));
        importing.stdin.as_ref().unwrap().write_all(b"-1\n").unwrap();
        for reader in [&mut waiting, &mut stalled] {
            assert!(BufReader::new(reader.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap() > 0);
        }
        served.sql(&taking.replace("NAME", &name));
        drop(importing.stdin.take());
        for work in [waiting, stalled, importing] {
            assert_says(&failed(work.wait_with_output().unwrap()), "UNAUTH");
        }
        assert_eq!(served.sql("select count(*) from t where n < 0"), "0");
    }
}

#[test]
fn a_transfer_runs_with_its_owners_present_rights() {
    let served = Served::new("");
    served.add_users("ann bob");
    served.sql(
        "create topic q; create table t (n Uint64, primary key (n));
         grant select, alter schema on q to ann; grant update row on t to ann; grant create table on `/local` to ann;
         grant all on `/local` to bob",
    );
    served.run("as ann sql -s 'create transfer move from q to t using ($m) -> ([<|n: $m._offset|>])'");
    let deliver = || served.shell("weir topic write q <<< a && weir transfer wait move");
    assert!(deliver().status.success());
    for (right, path) in [("update row", "t"), ("select row", "q")] {
        served.sql(&format!("revoke {right} on {path} from ann"));
        assert_says(&failed(deliver()), &format!("`ann` lacks {} on `/local/{path}`", right.to_uppercase()));
        served.sql(&format!("grant {right} on {path} to ann"));
        served.run("weir transfer wait move");
    }
    assert_eq!(served.sql("select count(*) from t"), "3");

    // Another could otherwise act with its owner's rights.
    refused(&served, "as bob", "sql -s 'alter transfer move set using ($m) -> ([<|n: 7ul|>])'");
    refused(&served, "as ann", "scheme permissions chown move bob");
    served.sql("drop user ann");
    assert_says(&failed(deliver()), "dropped");
    served.run("weir scheme permissions chown move bob");
    eventually("it runs as its new owner", || served.sql("select count(*) from t") == "4");
}

#[test]
fn a_dump_keeps_permissions_and_with_a_flag_users() {
    let served = Served::new("");
    served.run("echo 'open sesame' > password; weir user create ann --password-file password");
    served.sql(
        "create group team with user ann; create table `d/t` (x Int32); create table `d/hidden` (x Int32); create topic `d/q`;
         create transfer `d/move` from `d/q` to `d/t` using ($m) -> ([<|x: 1|>]); grant select on d to team;
         create ydbview `e/calls` (n tlong) viewtable@`e/all`; grant select on `e/all` to ann",
    );
    served.run("weir scheme permissions clear-inheritance d/hidden; weir scheme permissions chown d/move ann");
    served.run("weir tools dump -o plain; ! grep -r argon plain; weir tools dump -o whole --with-users");
    let access = "select * from `.sys/auth_permissions`; select * from `.sys/auth_owners`; select * from `.sys/auth_group_members`";

    let other = Served::new("");
    let notes = other.run(&format!("weir tools restore -p old -i {} 2>&1", served.path("plain").display()));
    assert_says(&notes, "There is no user or group `team`");
    assert_says(&notes, "Transfer `old/d/move` is paused");
    other.run(&format!(
        "weir scheme rmdir -rf old; weir tools restore -p . --with-users -i {}",
        served.path("whole").display()
    ));
    assert_eq!(other.sql(access), served.sql(access));
    assert_says(&served.run("weir tools restore -p bare -i plain --restore-acl 0 2>&1"), "`bare/d/move` is paused");
    assert_eq!(other.run("YDB_PASSWORD='open sesame' remote --user ann scheme ls d"), "move\nq\nt\n");
}

#[test]
fn a_transfer_s_messages_go_only_where_its_owner_sends_them() {
    let served = Served::new("");
    served.sql(SCHEMA);
    served.add_users("ann bob");
    served.sql("grant create table on d to ann; grant alter schema on `d/move` to ann");
    served.sql("alter transfer `d/move` set (state = 'paused'); alter table `d/t` rename to `hidden/t`");
    refused(&served, "as ann", "sql -s 'create table `d/t` (id Int64, v Utf8, primary key (id))'");
    served.sql("alter table `hidden/t` rename to `d/t`; grant update row on `d/t` to ann");
    refused(&served, "as ann", "sql -s 'alter transfer `d/move` set (state = \"active\")'");

    served.sql("grant select on `d/t/feed` to bob");
    refused(&served, "as bob", "scheme describe d/t");
    served.sql(
        "create table pairs (id Int32, a Utf8, b Utf8, primary key (id), index u global unique on (a, b)); commit;
         insert into pairs values (1, 'x', 'secret'), (2, 'y', 'secret'); commit; grant update row on pairs to bob",
    );
    let clash = served.run("as bob sql -s 'upsert into pairs (id, a) values (2, \"x\")' 2>&1 || true");
    assert_says(&clash, "Conflict with existing key (a, b)");
}

#[test]
fn a_grant_starts_a_transfer_that_its_giver_cannot_see() {
    let served = Served::new("");
    served.sql(SCHEMA);
    served.add_users("ann bob");
    served.sql("grant select row on `d/q` to ann; grant grant, update row on `d/t` to bob");
    served.run("weir scheme permissions chown d/move ann; echo one | weir topic write d/q");
    eventually("the transfer stops", || served.sql("select count(error) from `.sys/transfers`") == "1");
    refused(&served, "as bob", "scheme describe d/move");
    served.run("as bob sql -s 'grant update row on `d/t` to ann'");
    eventually("the transfer goes on", || served.sql("select count(*) from `d/t` where id = 2") == "1");
}
