//! Many files served together, and the proof that they answer as their old servers did.

mod compare;
mod faults;
mod hosts;
mod lists;
mod losses;
mod reach;
mod restarts;
