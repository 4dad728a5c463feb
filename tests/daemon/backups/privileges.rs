//! Default privileges, as Supabase has them, open nothing to anybody.

use serde_json::json;

use super::count;
use crate::{database::released::v0_2, support::Postgres};

const ROLES: &str =
    "CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role; CREATE ROLE bystander;";

fn with_default_privileges(postgres: &Postgres) {
    let to_all = ["TABLES", "SEQUENCES", "FUNCTIONS"].map(|kind| {
        format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, anon, authenticated, service_role;
                 GRANT ALL ON ALL {kind} IN SCHEMA public TO PUBLIC, anon, authenticated, service_role;")
    });
    postgres.sql(&format!("{ROLES} {}", to_all.concat()));
}

fn open_to_anybody(postgres: &Postgres) -> Vec<String> {
    postgres.sql(
        "WITH roles(role) AS (VALUES ('anon'), ('authenticated'), ('bystander'))
         SELECT role || ' ' || relname FROM roles, pg_class WHERE relnamespace = 'public'::regnamespace AND CASE
             WHEN relkind = 'S' THEN has_sequence_privilege(role, oid, 'USAGE, SELECT, UPDATE')
             WHEN relkind IN ('r', 'p', 'v') THEN has_table_privilege(role, oid, 'DELETE, TRUNCATE, TRIGGER')
                 OR has_any_column_privilege(role, oid, 'SELECT, INSERT, UPDATE, REFERENCES') END
         UNION ALL SELECT role || ' ' || proname FROM roles, pg_proc WHERE starts_with(proname, 'hopd_')
             AND (prosecdef AND has_function_privilege(role, oid, 'EXECUTE') OR proacl::text LIKE '%' || role || '=%')",
    )
}

#[test]
fn anybody_gets_nothing_in_a_new_or_an_existing_database() {
    for postgres in [Postgres::empty(), v0_2::database()] {
        with_default_privileges(&postgres);
        let migrated = postgres.hopd(&["migrate", "--json"]);
        assert!(migrated.stderr.contains("service_role"), "{migrated:?}");
        assert_eq!(migrated.json()["secret_readers"], json!(["service_role"]));
        postgres.sql("SET ROLE service_role; SELECT hopd_add_click_month('2099-01-01')");
        assert_eq!(count(&postgres, "click_events_2099_01"), 0);
        assert_eq!(open_to_anybody(&postgres), [""; 0]);
        for function in
            ["hopd_add_click_month('2098-01-01')", "hopd_check_triggers()", "hopd_is_retired('a')"]
        {
            let refusal =
                postgres.connect().batch_execute(&format!("SET ROLE anon; SELECT {function}"));
            assert_eq!(
                refusal.unwrap_err().code(),
                Some(&postgres::error::SqlState::INSUFFICIENT_PRIVILEGE)
            );
        }

        postgres.sql("GRANT SELECT (record) ON hopd_acme TO anon; GRANT INSERT ON api_keys TO PUBLIC; CREATE TABLE theirs (a int)");
        postgres.hopd(&["migrate"]).ok();
        assert!(open_to_anybody(&postgres).iter().all(|it| it.ends_with(" theirs")));
        assert_eq!(open_to_anybody(&postgres).len(), 3);
    }
}
