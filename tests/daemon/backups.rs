//! Restores, roles and replication, beside running replicas.
