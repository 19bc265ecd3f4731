//! `weir serve` on free loopback ports, in a sandbox. There `weir` is the local administrator, and `as NAME` a user.

use crate::sandbox::{Sandbox, WEIR, eventually};
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

pub struct Served {
    pub server: Child,
    pub grpc: String,
    pub http: String,
    sandbox: Sandbox,
}

impl Served {
    pub fn new(flags: &str) -> Self {
        Self::within(Sandbox::new(), flags)
    }

    pub fn within(sandbox: Sandbox, flags: &str) -> Self {
        let mut command = sandbox.command(WEIR);
        command.args(["serve", "--grpc", "0", "--http", "0"]).args(flags.split_whitespace());
        let log = fs::File::create(sandbox.path("../serve.log")).unwrap();
        let mut server = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut urls = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (grpc, http) = (urls.next().expect("the server did not start"), urls.next().unwrap());
        let scripts = [
            ("remote", format!("exec weir -e {grpc} \"$@\"")),
            ("as", "name=$1; shift; exec remote --token-file ~/$name.token \"$@\"".into()),
        ];
        for (name, script) in scripts {
            fs::write(sandbox.path("../bin/draft"), format!("#!/bin/sh\n{script}\n")).unwrap();
            // Copied by another process, since a file that this one has had open for writing may not run yet.
            sandbox.run(&format!("cp ../bin/draft ../bin/{name}"));
            fs::set_permissions(sandbox.path(&format!("../bin/{name}")), PermissionsExt::from_mode(0o755)).unwrap();
        }
        Self { server, grpc, http, sandbox }
    }

    /// Returns once it has joined this server's cluster.
    pub fn add_worker(&self, name: &str, key_file: &str) -> Worker {
        let mut command = self.command(WEIR);
        command.args(["serve", "--data", &format!("../{name}"), "--grpc", "0", "--join", &self.grpc]);
        command.args(["--node-name", name, "--cluster-key-file", key_file]).stdout(Stdio::null()).stderr(Stdio::null());
        let worker = Worker(command.spawn().unwrap());
        eventually("a worker joins", || self.log().contains(&format!("node {name} has joined")));
        worker
    }

    pub fn add_users(&self, names: &str) {
        self.run(&format!(
            "set -e; for name in {names}; do weir user create $name --no-password; weir user create-token $name -o ~/$name.token; done"
        ));
    }

    /// A shell command that runs beside the test, with its standard streams piped.
    pub fn spawn(&self, script: &str) -> Child {
        let mut command = self.command("bash");
        command
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("../serve.log")).unwrap()
    }
}

pub struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Deref for Served {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
