//! Keeps hopd's tables from the roles that stand for anybody, whatever the database's default
//! privileges give them.

use tokio_postgres::{Client, Error};

use super::parts::{self, Kind};
use crate::database::postgres::params;

/// The columns whose values let their reader pass for hopd or pass its gates, or tell visitors apart.
const SECRETS: &str = "VALUES ('hopd_acme', 'record'), ('hopd_ticket_keys', 'secret'), ('domains', 'signing_secret'),
    ('links', 'password_hash'), ('link_history', 'link'), ('api_keys', 'secret_hash'), ('analytics_salts', 'salt')";

/// Revokes what `PUBLIC`, `anon` and `authenticated` have on the parts of this version.
///
/// `PUBLIC` keeps the functions that run with their caller's privileges. Those give a caller nothing
/// that it does not have, and whoever may edit `links` needs them for its keys and defaults.
pub(super) async fn restrict(transaction: &Client, version: i32) -> Result<(), Error> {
    // A later migration makes the function, and this then covers the earlier parts too.
    if !parts::of_version(version).any(|it| it.name.starts_with("hopd_revoke_from_anybody(")) {
        return Ok(());
    }
    let names = |kinds: &[Kind]| {
        let parts = parts::of_version(version).filter(|it| kinds.contains(&it.kind));
        Vec::from_iter(parts.map(|it| &it.name))
    };
    let relations = "WITH own AS (SELECT name::regclass AS id FROM unnest($1) name UNION SELECT relid FROM pg_partition_tree('click_events'))
        SELECT hopd_revoke_from_anybody(id::text, relacl || ARRAY(SELECT unnest(attacl) FROM pg_attribute WHERE attrelid = id))
        FROM own JOIN pg_class ON oid = id
        WHERE relacl IS NOT NULL OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = id AND attacl IS NOT NULL)";
    let (tables, functions) = (names(&[Kind::Table, Kind::Sequence]), names(&[Kind::Function]));
    transaction.execute_typed(relations, &params![tables]).await?;
    let revoke = "SELECT hopd_revoke_from_anybody('FUNCTION ' || name, acl)
        FROM unnest($1) f(name) JOIN pg_proc ON oid = f.name::regprocedure, LATERAL (
            SELECT array_agg(item) FROM unnest(coalesce(proacl, acldefault('f', proowner))) item
            WHERE prosecdef OR (SELECT bool_and(grantee <> 0) FROM aclexplode(ARRAY[item]))) revoked(acl)";
    transaction.execute_typed(revoke, &params![functions]).await.map(drop)
}

/// The roles that can read any secret, apart from superusers, the tables' owner and PostgreSQL's own.
pub(super) async fn secret_readers(client: &Client) -> Result<Vec<String>, Error> {
    let sql = format!(
        "SELECT ARRAY(SELECT quote_ident(rolname) FROM pg_roles r
             WHERE NOT rolsuper AND NOT starts_with(rolname, 'pg_')
             AND r.oid <> (SELECT relowner FROM pg_class WHERE oid = 'links'::regclass)
             AND EXISTS (SELECT FROM ({SECRETS}) secret(in_table, in_column)
                         WHERE has_column_privilege(r.oid, in_table, in_column, 'SELECT')) ORDER BY rolname)"
    );
    client.query_typed_one(&sql, &[]).await?.try_get(0)
}
