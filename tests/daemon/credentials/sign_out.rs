//! What a copy of a session's cookie can do after its owner has signed out.

use crate::{
    console::{Session, new_key, two_customers},
    database::api::{TOKEN, with_api},
    support::{Hopd, eventually},
};

/// Signs out, and returns whether the next page warns that the cookie may still work.
fn signs_out_with_a_warning(session: &Session) -> bool {
    let answer = session.post("/sign-out", &[]);
    session.get(answer.header("location").unwrap()).body.contains("may still work")
}

#[test]
fn the_admin_tokens_session_ends_on_every_replica_and_stays_ended_in_an_outage() {
    let mut postgres = two_customers();
    let [first, second] = [(); 2].map(|()| with_api(&postgres, &[]));
    let [ended, other] = [(); 2].map(|()| Session::sign_in(&first, TOKEN));
    assert!(ended.on(&second).is_signed_in());
    assert!(!signs_out_with_a_warning(&ended));
    let later = with_api(&postgres, &[]);
    let work_on = |replica| [&ended, &other].map(|it| it.on(replica).is_signed_in());
    assert_eq!([&first, &second, &later].map(work_on), [[false, true]; 3]);

    postgres.kill();
    assert_eq!([&first, &second, &later].map(work_on), [[false, true]; 3]);
    let unaware = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).start();
    assert!(!ended.on(&unaware).is_signed_in());
    assert!(Session::sign_in(&first, TOKEN).on(&unaware).is_signed_in());
}

#[test]
fn a_sign_out_in_an_outage_says_so_and_is_finished_afterwards() {
    let mut postgres = two_customers();
    let [first, second] = [(); 2].map(|()| with_api(&postgres, &[]));
    let key = new_key(&postgres, "k --role viewer");
    let [with_key, with_token, other] = [&key, TOKEN, &key].map(|it| Session::sign_in(&first, it));
    postgres.kill();
    assert!(signs_out_with_a_warning(&with_key) && signs_out_with_a_warning(&with_token));
    assert!(!with_token.is_signed_in());
    postgres.start();
    eventually("the database is back", || other.is_signed_in() && other.on(&second).is_signed_in());
    assert!(!with_key.is_signed_in());
    eventually("the other replica refuses both", || {
        !with_key.on(&second).is_signed_in() && !with_token.on(&second).is_signed_in()
    });
    assert!(other.on(&second).is_signed_in());
}

#[test]
fn with_no_database_the_cookie_works_neither_now_nor_after_a_restart() {
    let start = || Hopd::new().links("l.csv", "a,/b").env("HOPD_ADMIN_TOKEN", TOKEN).start();
    let daemon = start();
    let [ended, other] = [(); 2].map(|()| Session::sign_in(&daemon, TOKEN));
    assert!(signs_out_with_a_warning(&ended));
    assert_eq!([ended.is_signed_in(), other.is_signed_in()], [false, true]);
    daemon.stop();
    assert!(!ended.on(&start()).is_signed_in());
}
