//! The terminal while a statement runs: its size, its Ctrl+C, and output that cannot drive it.

use crate::pretty::printable;
use crate::streams::takes_colour;
use crate::streams::write_stdout;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use std::io::{IsTerminal, stdin, stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_formats::Screen;
use weir_server::client::{Caller, Interruption, Wish};
use weir_types::Result;

/// For a terminal that does not know its own size.
const USUAL_WIDTH: usize = 80;

/// `None` if results go to a file or a pipe.
pub fn screen(rows: usize) -> Option<Screen> {
    let width = crate::query::width().unwrap_or(USUAL_WIDTH);
    stdout().is_terminal().then(|| Screen { width, rows, is_coloured: takes_colour(stdout()) })
}

/// Drops what the terminal sends until it falls quiet. The rest of a paste must not run without its start.
pub fn discard_input() {
    const QUIET: Timespec = Timespec { tv_sec: 0, tv_nsec: 300_000_000 };
    loop {
        let has_more = poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&QUIET)) == Ok(1);
        if tcflush(stdin(), QueueSelector::IFlush).is_err() || !has_more {
            return;
        }
    }
}

/// How often Ctrl+C has been pressed since the entry began to run.
#[derive(Clone, Default)]
pub struct CtrlC(Arc<AtomicUsize>);

impl CtrlC {
    pub fn listen() -> Result<Self> {
        let ctrl_c = Self::default();
        let presses = Arc::clone(&ctrl_c.0);
        let count = move || _ = presses.fetch_add(1, Relaxed);
        // SAFETY: the handler only changes an atomic, which is async-signal-safe.
        unsafe { signal_hook::low_level::register(signal_hook::consts::SIGINT, count) }?;
        Ok(ctrl_c)
    }

    /// An impatient second press should not cost the answer to the first.
    pub fn wish(&self) -> Wish {
        match self.0.load(Relaxed) {
            0 => Wish::Wait,
            1 | 2 => Wish::Cancel,
            _ => Wish::Leave,
        }
    }

    pub fn was_pressed(&self) -> bool {
        self.wish() != Wish::Wait
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Prints one script's results.
pub struct Results {
    ctrl_c: CtrlC,
    /// Formats that are meant for programs let some control characters through.
    escapes: bool,
    /// What the next piece decides: the start of a character, or a carriage return.
    held: Vec<u8>,
    pub has_printed: bool,
}

impl Results {
    pub fn new(ctrl_c: CtrlC, is_fitted: bool) -> Self {
        Self { ctrl_c, escapes: !is_fitted && stdout().is_terminal(), held: Vec::new(), has_printed: false }
    }
}

impl Caller for Results {
    fn write_output(&mut self, bytes: &[u8]) -> Result<()> {
        self.has_printed = true;
        // Megabytes may be on their way when Ctrl+C comes.
        for piece in bytes.chunks(4096).take_while(|_| !self.ctrl_c.was_pressed()) {
            match self.escapes {
                true => write_stdout(escaped(&mut self.held, piece).as_bytes())?,
                false => write_stdout(piece)?,
            };
        }
        Ok(())
    }

    fn interruption(&self) -> Option<Interruption> {
        let ctrl_c = self.ctrl_c.clone();
        Some(Box::new(move || ctrl_c.wish()))
    }
}

/// Only tabs and line breaks stay as they are.
fn escaped(held: &mut Vec<u8>, piece: &[u8]) -> String {
    held.extend_from_slice(piece);
    let unfinished = held.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let decided = held.len() - if held.ends_with(b"\r") { 1 } else { unfinished };
    let text = String::from_utf8_lossy(&held[..decided]).replace("\r\n", "\n");
    held.drain(..decided);
    let parts = text.split_inclusive(['\n', '\t']).map(|part| {
        let content = part.trim_end_matches(['\n', '\t']);
        printable(content) + &part[content.len()..]
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn output_is_escaped_alike_wherever_it_is_cut() {
        let text = "é\t\u{9b}2J\x1b[0m\rz\r\n水\n";
        for size in 1..text.len() {
            let mut held = Vec::new();
            let shown: String = text.as_bytes().chunks(size).map(|piece| super::escaped(&mut held, piece)).collect();
            assert_eq!(shown, "é\t\\u{9b}2J\\u{1b}[0m\\rz\n水\n");
        }
    }
}
