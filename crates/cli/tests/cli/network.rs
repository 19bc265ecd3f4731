//! The network server as the command line meets it: logins, TLS, files, limits and stopping.

use crate::sandbox::{Sandbox, assert_says, eventually, failed, signal, succeeded};
use crate::served::Served;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

const TLS: &str = "--tls-cert server.crt --tls-key server.key --client-ca ca.crt";

/// With certificates for the server, for `ann` and `ghost`, and for an `impostor` that another authority calls `ann`.
fn certified() -> Sandbox {
    let sandbox = Sandbox::new();
    let params = |name: &str, hosts: &[&str]| {
        let mut params = CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let [ca, other] = ["ca", "other"].map(|name| {
        let (mut params, key) = (params(name, &[]), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        fs::write(sandbox.path(&format!("{name}.crt")), params.self_signed(&key).unwrap().pem()).unwrap();
        Issuer::new(params, key)
    });
    for (file, name, issuer) in
        [("server", "server", &ca), ("ann", "ann", &ca), ("ghost", "ghost", &ca), ("impostor", "ann", &other)]
    {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name, &["127.0.0.1", "db.test"]).signed_by(&key, issuer).unwrap();
        fs::write(sandbox.path(&format!("{file}.crt")), certificate.pem()).unwrap();
        fs::write(sandbox.path(&format!("{file}.key")), key.serialize_pem()).unwrap();
    }
    sandbox
}

#[test]
fn unsafe_listeners_are_refused_before_anything_starts() {
    let sandbox = certified();
    for (flags, advice) in [
        ("--grpc 0.0.0.0:0", "needs TLS"),
        ("--http 0.0.0.0:0", "needs TLS"),
        ("--grpc 0.0.0.0:0 --anonymous --tls-cert server.crt --tls-key server.key", "only for loopback"),
        ("--grpc 0 --tls-cert server.crt --tls-key ann.key", "cannot use ann.key"),
        ("--grpc 0 --tls-cert server.key --tls-key server.key", "holds no certificate"),
        ("--grpc 0 --allow-path missing", "--allow-path missing"),
        ("--grpc 70000", "give a port"),
    ] {
        assert_says(&sandbox.fail(&format!("weir serve {flags}")), advice);
    }
    assert!(!sandbox.data.exists());
}

#[test]
fn every_way_to_log_in_works_over_tls() {
    let served = Served::within(certified(), TLS);
    served.run("printf 'pass word\\r\\n' > password; weir user create ann --password-file password");
    served.run("weir user create-key ann -o key.json; weir user create-token ann -o token");
    assert_eq!(served.run("stat -c %a key.json token"), "600\n600\n");
    let whoami = |flags: &str| served.shell(&format!("remote --ca-file ca.crt {flags} discovery whoami"));
    let iam = served.grpc.trim_start_matches("grpcs://");
    served.run("remote --ca-file ca.crt --sa-key-file key.json auth get-token -f > got");
    for flags in [
        "--user ann --password-file password",
        "--token-file token",
        "--token-file got",
        "--sa-key-file key.json",
        &format!("-d /local --sa-key-file key.json --iam-endpoint {iam}"),
        "--client-cert-file ann.crt --client-cert-key-file ann.key",
    ] {
        assert_eq!(succeeded(whoami(flags)), "User SID: ann\n", "{flags}");
    }
    served.run(&format!(
        "weir config profile create quickstart -e {} -d /local --ca-file ca.crt --sa-key-file key.json --iam-endpoint {iam}",
        served.grpc
    ));
    assert_eq!(served.run("ydb -p quickstart sql --format csv -s 'select 1'"), "1\n");
    assert!(served.run("ydb -p quickstart discovery list").starts_with(&format!("{} [", served.grpc)));

    served.run("sed 's/.$/A/; s/..$/BB/' token > forged; weir --data other user create ann --no-password");
    served.run("weir --data other user create-key ann -o foreign.json; weir --data other stop");
    for (flags, cause) in [
        ("", "needs a login"),
        ("--user ann --no-password", "the user or the password is wrong"),
        ("--user ghost --password-file password", "the user or the password is wrong"),
        ("--token-file forged", "not valid"),
        ("--token-file password", "not valid"),
        ("--sa-key-file foreign.json", "not known here"),
        ("--sa-key-file token", "a key file is JSON"),
        ("--client-cert-file ghost.crt --client-cert-key-file ghost.key", "who is not a user"),
        ("--client-cert-file impostor.crt --client-cert-key-file impostor.key", "UNAVAILABLE"),
        ("--use-metadata-credentials", "not supported"),
    ] {
        assert_says(&failed(whoami(flags)), cause);
    }
    assert_says(&served.fail("remote --ca-file other.crt --token-file token scheme ls"), "--ca-file names");
    assert_says(&served.fail(&format!("weir -e grpc://{iam} scheme ls")), "needs grpcs://");
    assert!(!served.log().contains("pass word"));
    served.run("! grep -ra 'pass word' $WEIR_DATA");
}

#[test]
fn tokens_outlive_a_restart_but_not_their_time_password_or_key() {
    let mut served = Served::new("");
    served.add_users("bob");
    served.run("weir sql -s 'create user ann password \"old\"'; weir user create-token ann -o ~/ann.token");
    served.run("weir user create-token ann --lifetime 1s -o ~/brief.token; weir user create-key bob -o key.json");
    eventually("it expires", || {
        String::from_utf8_lossy(&served.shell("as brief scheme ls").stderr).contains("expired")
    });

    served.server.kill().unwrap();
    served.server.wait().unwrap();
    let mut next = Sandbox::new();
    next.data.clone_from(&served.data);
    let next = Served::within(next, "");
    next.run(&format!("cp {0}/../*.token ~; cp {0}/key.json .", served.path("").display()));
    next.run("as ann scheme ls && as bob scheme ls && remote --sa-key-file key.json scheme ls");
    next.run("as ann sql -s 'alter user ann password \"new\"'");
    next.run("weir user drop-key bob $(grep '\"id\"' key.json | cut -d'\"' -f4)");
    for caller in ["as ann", "as bob", "remote --sa-key-file key.json"] {
        assert_says(&next.fail(&format!("{caller} scheme ls")), "UNAUTHENTICATED");
    }
    next.run("YDB_PASSWORD=new remote --user ann scheme ls");
    next.sql("revoke connect on `/local` from USERS");
    assert_says(&next.fail("YDB_PASSWORD=new remote --user ann scheme ls"), "lacks CONNECT");
}

#[test]
fn guessing_one_password_does_not_lock_others_out() {
    let served = Served::new("--max-login-attempts 2");
    served.sql("create user ann password 'a'; create user bob password 'b'");
    let log_in =
        |user: &str, password: &str| served.shell(&format!("YDB_PASSWORD={password} remote --user {user} scheme ls"));
    (0..3).for_each(|_| _ = succeeded(log_in("ann", "a")));
    (0..2).for_each(|_| assert_says(&failed(log_in("ann", "x")), "wrong"));
    assert_says(&failed(log_in("ann", "a")), "Status: OVERLOADED");
    succeeded(log_in("bob", "b"));
}

#[test]
fn the_servers_files_and_commands_are_closed_unless_opened() {
    let export = |target: &str| {
        format!("sql -s \"select ParallelExport(x using parameters {target}) over (partition best) from t\"")
    };
    let prepare = |served: &Served| {
        served.add_users("ann root");
        served.sql("create table t (x Int32); insert into t (x) values (1); grant all on t to ann; alter group ADMINS add user root");
    };
    let closed = Served::new("");
    prepare(&closed);
    assert_says(&closed.fail(&format!("as root {}", export("path='$PWD/out'"))), "--allow-path");
    assert_says(&closed.fail(&format!("as root {}", export("cmd='touch $PWD/ran'"))), "--allow-commands");

    let mut sandbox = Sandbox::new();
    sandbox.run("mkdir open open-not; ln -s ../open-not open/link; ln -s ../open-not/new open/dangling");
    sandbox.data = sandbox.path("open/data");
    let served = Served::within(sandbox, "--allow-path open --allow-commands --anonymous");
    prepare(&served);
    for path in ["open-not/x", "open/../open-not/x", "open/link/x", "open/dangling", "open/new/../../x", "open/data/x"]
    {
        assert_says(&served.fail(&format!("as root {}", export(&format!("path='$PWD/{path}'")))), "UNAUTHORIZED");
    }
    assert_says(&served.fail(&format!("as ann {}", export("path='out'"))), "as a full path");
    assert_eq!(served.run(&format!("as ann {} >&2; cat open/out; ls open-not", export("path='$PWD/open/out'"))), "1\n");
    for caller in ["as ann", "remote"] {
        assert_says(&served.fail(&format!("{caller} {}", export("cmd='cat > $PWD/ran'"))), "only an administrator");
    }
    assert!(!served.path("ran").exists());
    let command = export("cmd='cat > $PWD/ran; printenv SECRET >> $PWD/ran; true'");
    assert_eq!(served.run(&format!("SECRET=mine as root {command} >&2; cat ran")), "1\n");
}

#[test]
fn a_remote_client_exports_dumps_and_restores_its_own_files() {
    let served = Served::new("--anonymous");
    served.run("seq 200000 | sed 's/.*/&,row &/' > in.csv; (echo n,text; cat in.csv) | remote import file csv -p t --header --create");
    served.run("umask 027; remote export file csv -p t -o a/b/out.csv; cmp in.csv a/b/out.csv");
    assert_eq!(served.run("stat -c %a a/b/out.csv a/b; ls -A a/b"), "640\n750\nout.csv\n");
    assert_says(&served.fail("remote export file csv -p t -o a/b/out.csv"), "already exists");
    for before in ["true", "true", "touch set/mine"] {
        served.run(&format!("{before}; remote export file csv -p t -o set/ --max-file-size 1MB --overwrite"));
        served.run("cat set/*.csv | cmp in.csv -");
    }
    assert!(served.path("set/mine").exists());
    served.run("remote tools dump -o dump && remote tools restore -p copy -i dump");
    assert_eq!(served.sql("select count(*), sum(n) from `copy/t`"), "200000,20000100000");

    // A write that fails on the client publishes nothing, and leaves nothing.
    assert_says(&served.fail("trap '' XFSZ; ulimit -f 500; remote export file csv -p t -o full/out.csv"), "too large");
    assert!(!served.path("full").exists());
}

#[test]
fn limits_refuse_by_name() {
    let served = Served::new(
        "--anonymous --max-requests 1 --max-message-size 1MiB --max-query-time 1s --max-query-memory 16MiB",
    );
    served.run("seq 100000 | weir import file csv -p t --create");
    let endless = "select max(a.column0 + b.column0) from t as a cross join t as b";
    assert_says(&served.fail(&format!("remote sql -s '{endless}'")), "Status: TIMEOUT");
    assert_says(&served.fail(&format!("remote export file csv -s '{endless}'")), "Status: TIMEOUT");
    served.run("(echo -n 'select 1 --'; head -c 2000000 /dev/zero | tr '\\0' x) > long.sql");
    assert_says(&served.fail("remote sql -f long.sql"), "too large");

    served.run("head -c 30000000 /dev/zero | base64 -w 1000 | weir import file csv -p wide --create");
    let greedy = "select ListLength(aggregate_list(column0)) from wide";
    assert_says(&served.fail(&format!("remote sql -s '{greedy}'")), "for one query");
    assert_eq!(served.sql(greedy), "40000");

    served.run("weir topic create q; weir topic consumer add q --consumer c; weir topic write q <<< first");
    let mut waiting = served.spawn("exec remote topic read q -c c -w --format newline-delimited");
    BufReader::new(waiting.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_says(&served.fail("remote scheme ls"), "Status: OVERLOADED");
    served.run("weir scheme ls");
    waiting.kill().unwrap();
    waiting.wait().unwrap();
    eventually("a client that has left counts no more", || served.shell("remote scheme ls").status.success());
}

#[test]
fn sigterm_lets_running_work_finish_and_then_exits_cleanly() {
    let mut served = Served::new("--anonymous --drain-time 1m");
    served.sql("create table t (n Int32, primary key (n)); create topic q (consumer c)");
    served.run("weir topic write q <<< first");
    let mut waiting = served.spawn("exec remote topic read q -c c -w --format newline-delimited");
    BufReader::new(waiting.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let mut importing = served.spawn("exec remote import file csv -p t --commit-interval 100ms");
    importing.stdin.as_ref().unwrap().write_all(b"1\n").unwrap();
    eventually("the import runs", || served.sql("select count(*) from t") == "1");

    signal(served.server.id(), "TERM");
    assert_says(&failed(waiting.wait_with_output().unwrap()), "the server was stopped");
    assert_says(&served.fail("remote scheme ls"), "UNAVAILABLE");
    importing.stdin.take().unwrap().write_all(b"2\n").unwrap();
    succeeded(importing.wait_with_output().unwrap());
    assert!(served.server.wait().unwrap().success());
    assert_eq!(served.sql("select count(*) from t"), "2");
}

#[test]
fn other_sites_pages_are_turned_away() {
    let served = Served::new("--anonymous --allow-host db.test --allow-origin http://app.test:5173/");
    let address = served.http.trim_start_matches("http://");
    let is_refused = |headers: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        write!(socket, "GET /ws HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer.starts_with("HTTP/1.1 403")
    };
    for headers in [
        "Host: localhost:1",
        "Host: DB.test",
        "Host: [::1]:1\r\nOrigin: http://[::1]:1",
        "Host: localhost\r\nOrigin: http://app.test:5173",
    ] {
        assert!(!is_refused(headers), "{headers}");
    }
    for headers in [
        "Accept: */*",
        "Host: rebound.test\r\nOrigin: http://rebound.test",
        "Host: localhost:1\r\nOrigin: http://localhost:2",
        "Host: localhost\r\nOrigin: null",
        "Host: localhost\r\nOrigin: http://app.test",
    ] {
        assert!(is_refused(headers), "{headers}");
    }
}

#[test]
fn a_configuration_file_holds_the_flags() {
    let sandbox = certified();
    sandbox.run("mkdir etc; mv server.* etc");
    let text = "\u{feff}# Weir\r\ngrpc: 1\r\ntls-cert: server.crt\r\nTLS_KEY: server.key\r\nanonymous: true\r\nallow-path: [., ..]\r\n";
    fs::write(sandbox.path("etc/weir.yaml"), text).unwrap();
    for (text, cause) in [
        ("grcp: 1", "'--grpc'"),
        ("max-sessions: many", "give a number"),
        ("[", "bad.yaml"),
        ("tls: {cert: a}", "`tls` takes"),
    ] {
        fs::write(sandbox.path("bad.yaml"), text).unwrap();
        assert_says(&sandbox.fail("weir serve --config bad.yaml"), cause);
    }
    Served::within(sandbox, "--config etc/weir.yaml").run("remote --ca-file ca.crt scheme ls");
}
