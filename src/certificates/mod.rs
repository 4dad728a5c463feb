//! The certificates that are served, and keeping them current.

mod by_name;
mod directory;
mod watch;

pub use directory::CertificateDirectory;
pub use watch::keep_current;
