//! Clicks are all stored, and reports count them exactly.
