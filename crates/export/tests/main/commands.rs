use crate::harness::Bench;
use std::sync::atomic::Ordering::Relaxed;
use weir_types::error;

/// More than a pipe holds.
fn large() -> Bench {
    Bench::of_texts(vec!["x".repeat(1000); 2000])
}

#[test]
fn a_command_runs_as_in_the_callers_shell() {
    let bench = Bench::of_texts(["$(touch injected)"]);
    bench.run("cmd=(echo $GREETING ${nodeName} ${hostName} ${nodeName} $(umask) $# $HOME; cat) > out; cat nothing || true").unwrap();
    let found: Vec<_> = bench.found("").into_iter().collect();
    assert_eq!(found, [("out".into(), "hello n1 h1 n1 0027 0\n0|$(touch injected)\n".into())]);
}

#[test]
fn a_commands_failure_is_the_exports() {
    for bench in [Bench::of_texts(["a"]), large()] {
        bench.refuses("cmd=cat >/dev/null; echo no room >/dev/stderr; exit 3", "failed with exit status 3: no room");
        bench.refuses("cmd=no-such-program", "exit status 127");
        bench.refuses("cmd=kill -KILL $$", "signal: 9");
        bench.refuses("cmd=true", "ended before it had read all the rows");
    }
}

#[test]
fn a_command_that_says_a_lot_is_not_stalled() {
    let message = large().run("cmd=cat >/dev/stderr; exit 1").unwrap_err().message;
    assert!(message.len() < 5000 && message.contains("1999|xxx"));
}

#[test]
fn a_command_sees_no_end_of_input_after_a_failure() {
    let mut bench = large();
    bench.batches.push(Err(error!(Query, "the last row is bad")));
    bench.refuses("cmd=(cat > part; mv part whole) | cat", "the last row is bad");
    assert_eq!(bench.found("").into_keys().collect::<Vec<_>>(), ["part"]);
}

#[test]
fn a_stalled_command_can_be_cancelled() {
    let bench = large();
    std::thread::scope(|scope| {
        scope.spawn(|| bench.refuses("cmd=touch started; sleep 600", "cancelled"));
        while !bench.path("started").exists() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        bench.cancel.store(true, Relaxed);
    });
}
