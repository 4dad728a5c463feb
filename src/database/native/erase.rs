//! Deletes all that is stored for a domain, apart from its name.

use tokio_postgres::{Client, Error};

use crate::database::{DomainRow, postgres::params, reports};

/// Each takes the domain's name as `$1` and its id as `$2`.
const STATEMENTS: [&str; 7] = [
    "WITH gone AS (DELETE FROM links WHERE domain_id = $2 RETURNING id) DELETE FROM link_search WHERE link_id IN (TABLE gone)",
    // A link that ended on this domain goes with all its history, also that from other domains.
    "WITH ended AS (SELECT link_id FROM link_history, hopd_link_groups(link_id) g WHERE link_history.host = $1 AND g.host = $1),
     budgets AS (DELETE FROM deleted_link_budget WHERE link_id IN (TABLE ended)),
     texts AS (DELETE FROM link_search WHERE link_id IN (TABLE ended)),
     answers AS (UPDATE hopd_answers SET answer = NULL, domains = '{}', link_ids = NULL
         WHERE answer IS NOT NULL AND (domains IS NULL OR $1 = ANY (domains)
             OR EXISTS (SELECT FROM unnest(link_ids) told(id) WHERE told.id IN (TABLE ended))))
     DELETE FROM link_history WHERE id IN (SELECT id FROM link_history WHERE host = $1 UNION SELECT id FROM link_history JOIN ended USING (link_id))",
    "DELETE FROM console_files WHERE domains IS NULL OR $1 = ANY (domains)",
    // Whoever gets the name next must not inherit the last owner's keys.
    "DELETE FROM api_keys WHERE domains <@ ARRAY[$1]",
    "UPDATE api_keys SET domains = array_remove(domains, $1), tenant_domains = array_remove(tenant_domains, $1)
     WHERE $1 = ANY (domains || tenant_domains)",
    // Replicas would store their copies of a certificate again if its row were deleted. An empty
    // record replaces those copies, and is itself deleted in time.
    "UPDATE hopd_acme SET version = hashtextextended(gen_random_uuid()::text, 0),
         record = json_build_object('name', name, 'attempts', json_build_object('last_at', now()))
     WHERE name = $1 OR name = 'www.' || $1 AND NOT EXISTS (SELECT FROM domains WHERE hostname = 'www.' || $1 AND NOT released)",
    "UPDATE domains SET erased_at = clock_timestamp(), deleted_at = coalesce(deleted_at, now()), verified_at = NULL, tls_asked_at = NULL,
         tls_failed = DEFAULT, root_redirect_url = NULL, not_found_url = NULL, headers = NULL, matching = DEFAULT,
         block_bots = DEFAULT, block_bots_enforced = DEFAULT, signing_secret = DEFAULT WHERE id = $2",
];

pub async fn erase(transaction: &Client, domain: &DomainRow) -> Result<(), Error> {
    // This keeps links from being added to the domain meanwhile.
    transaction
        .execute_typed("SELECT FROM domains WHERE id = $1 FOR UPDATE", &params![domain.id])
        .await?;
    reports::lock(transaction).await?;
    reports::erase::erase(transaction, &domain.record.domain).await?;
    for sql in STATEMENTS {
        transaction.execute_typed(sql, &params![domain.record.domain, domain.id]).await?;
    }
    Ok(())
}
