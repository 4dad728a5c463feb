//! What hopd needs from the kernel and the CPU beyond the standard library.

pub mod control;
pub mod cores;
pub mod dns;
pub mod file_lease;
pub mod memory;
pub mod private_file;
pub mod socket;
