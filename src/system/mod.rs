pub mod cores;
pub mod memory;
pub mod socket;
