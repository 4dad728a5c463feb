//! Many domains, and a domain's life from adding to erasing.
