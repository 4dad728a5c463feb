mod directory;
pub mod watch;

pub use directory::CertificateDirectory;
