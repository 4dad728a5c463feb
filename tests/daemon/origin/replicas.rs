use super::{Scripted, answer, configured, purge};
use crate::{database::Cluster, support::eventually};

#[test]
fn a_purge_reaches_every_replica_and_a_new_link_wins() {
    let origin = Scripted::new(|_, count, _| {
        answer(302, &format!("Location: /from-origin/{}\r\n", count.min(3)), "")
    });
    let cluster = Cluster::with(|hopd| configured(hopd, &origin.url, "ttl = '10m'"));
    cluster.all_answer("/a", "302 /1");
    assert_eq!(
        cluster.replicas.each_ref().map(|it| it.get("/old").summary()),
        ["302 /from-origin/1", "302 /from-origin/2"]
    );
    assert_eq!(purge(&cluster.replicas[0], "?prefix=/ol"), 204);
    cluster.all_come_to_answer("/old", "302 /from-origin/2", "302 /from-origin/3");
    assert_eq!(origin.times("/old"), 4);

    cluster.postgres.hopd(&["link", "add", "old", "/ours"]).ok();
    cluster.all_come_to_answer("/old", "302 /from-origin/3", "302 /ours");
    cluster.postgres.hopd(&["domain", "add", "unverified.example"]).ok();
    cluster.all_come_to_answer("unverified.example/a", "302 /1", "404");
    assert_eq!([origin.times("/old"), origin.times("/a")], [4, 0]);
}

#[test]
fn answers_are_fetched_again_after_a_purge_may_have_gone_unheard() {
    let origin = Scripted::new(|_, count, _| answer(200, "", count));
    let cluster = Cluster::with(|hopd| configured(hopd, &origin.url, "ttl = '10m'"));
    assert_eq!(cluster.replicas[0].get("/old").body, "1");
    cluster.postgres.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hopd'",
    );
    eventually("it is fetched again", || cluster.replicas[0].get("/old").body == "2");
}
