//! The largest valid inputs of one tenant, and what they do to the others.
