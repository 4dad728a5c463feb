//! The click feed.

use std::collections::HashSet;

use super::{get, send};
use crate::{
    database::{
        api::{TOKEN, with_api},
        seeded_database,
    },
    support::{BROWSER, eventually},
};

const CLICKS_EACH: usize = 1500;

#[test]
fn a_follower_gets_every_click_once_while_three_replicas_write() {
    let postgres = seeded_database();
    // A slow commit would let a later batch overtake it, if anything could.
    postgres.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(random() / 10); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON hopd_click_batches INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let replicas = [0, 1, 2].map(|_| with_api(&postgres, &[]));
    let (mut seen, mut path) = (Vec::new(), "/clicks?limit=200".to_owned());
    std::thread::scope(|scope| {
        for (number, replica) in replicas.iter().enumerate() {
            scope.spawn(move || {
                (0..CLICKS_EACH).for_each(|n| {
                    _ = replica.visit(&format!("/a?utm_source={number}-{n}"), &[BROWSER])
                })
            });
        }
        eventually("the follower has all clicks", || {
            let page = get(&replicas[seen.len() % 3], &path);
            seen.extend(page["items"].as_array().unwrap().iter().cloned());
            path = format!("/clicks?limit=200&cursor={}", page["next_cursor"].as_str().unwrap());
            seen.len() >= 3 * CLICKS_EACH
        });
    });
    let ids = Vec::from_iter(seen.iter().map(|it| it["id"].as_str().unwrap()));
    assert_eq!(ids, postgres.sql("SELECT id FROM click_events ORDER BY position"));
    assert_eq!(
        HashSet::<_>::from_iter(seen.iter().map(|it| &it["utm_source"])).len(),
        3 * CLICKS_EACH
    );
    assert!(
        seen[0]["source"] == "/a" && seen[0]["browser"] == "Firefox" && seen[0]["is_bot"] == false
    );
    let end = get(&replicas[0], &path);
    assert!(end["items"] == serde_json::json!([]) && end["has_more"] == false);
    assert_eq!(send(&replicas[0], TOKEN, "GET /clicks?cursor=AAAAAAAAAAA", &[], "").status, 422);
}
