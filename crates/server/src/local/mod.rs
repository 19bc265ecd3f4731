//! What a client and a server on one machine share: a data directory, and open files.

mod directory;
mod handle;

pub use directory::Directory;
pub(crate) use directory::{LOCK, SOCKET, STORE, TEMP};
pub use handle::Handle;
pub(crate) use handle::TrustedHandle;
pub(crate) use handle::{Opened, PipeEnd};
