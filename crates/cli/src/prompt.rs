//! Questions to the user, asked on standard error and answered on standard input.

use crate::failure::Failure;
use std::io::{self, Write};
use weir_types::access::Secret;

pub fn ask(question: &str) -> Result<String, Failure> {
    let _ = write!(io::stderr(), "{question} ");
    match io::stdin().lines().next() {
        Some(Ok(answer)) => Ok(answer.trim().into()),
        _ => Err(Failure::Misuse("\nThere was no answer. --force or --assume-yes skips a confirmation.".into())),
    }
}

pub fn confirm(question: &str) -> Result<bool, Failure> {
    Ok(matches!(ask(&format!("{question} (y/n)"))?.to_lowercase().as_str(), "y" | "yes"))
}

/// Asked and answered on the terminal, since standard input may be data. `instead` is for when there is none.
pub fn secret(question: &str, instead: &str) -> Result<Secret, Failure> {
    let unasked = |_| Failure::Misuse(format!("there is no terminal to ask for a password on; give {instead}"));
    rpassword::prompt_password(format!("{question} ")).map(Secret).map_err(unasked)
}
