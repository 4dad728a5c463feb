//! The certificates that are served and the keys of session tickets, and keeping both current.

mod by_name;
mod directory;
mod ticket_file;
mod watch;

pub use directory::CertificateDirectory;
pub use ticket_file::TicketFile;
pub use watch::keep_current;
