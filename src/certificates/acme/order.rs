//! One order, from its creation to the certificate (RFC 8555, 7.4).
//!
//! Each step is saved before the next begins, so any replica can continue an order at any point.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, Challenge, ChallengeStatus, ChallengeType, Error, Identifier,
    NewOrder, Order, OrderStatus, Problem, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use tracing::{info, warn};

use super::{
    Acme, ChallengePorts,
    failure::{Failure, Refusal},
    https,
    record::{OpenOrder, Pair, PemPair, Record},
    renewal_info,
    schedule::{LEASE, ORDER_TIMEOUT},
};
use crate::{certificates::MINUTE, link::Moment};

/// An order that takes longer than this is put aside, so that it holds up no other.
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(12));

/// hopd cannot tell whether it has other replicas, and the authority's error does not point to them.
const WITHOUT_DATABASE: &str =
    "Replicas behind one balancer need hopd's database to answer each other's challenges";

impl Acme {
    /// Takes the name's order as far as it goes, and saves the outcome.
    pub(super) async fn order(&self, account: &Account, mut record: Record) -> Result<(), Failure> {
        let mut outcome = self.advance(account, &mut record).await;
        if let Err(Failure::Validation(refusal)) = &mut outcome
            && !self.store.is_shared()
        {
            refusal.why = format!("{}. {WITHOUT_DATABASE}", refusal.why);
        }
        let (name, now) = (record.name.clone(), Moment::now());
        let age = now.since(record.attempts.last_at);
        let wait = |at_least: Duration| at_least.max(age / 4).max(Duration::from_secs(1));
        match outcome {
            Ok(pair) => {
                info!(name, expires_at = %pair.certificate.expires_at.timestamp(), "certificate obtained");
                record.complete_order(pair, rand::random(), now);
            }
            Err(Failure::Unfinished(at_least)) if age > ORDER_TIMEOUT => record.fail_order(
                "the authority did not finish the order in an hour".into(),
                Some(at_least),
                now,
            ),
            // The order is kept, since its certificate may already have been issued.
            Err(Failure::Authority(refusal) | Failure::Internal(refusal))
                if record.order.is_some() && age <= ORDER_TIMEOUT =>
            {
                warn!(name, "the order will be continued later: {}", refusal.why);
                record.postpone(wait(refusal.retry_after.unwrap_or(Duration::from_secs(5))), now);
                record.attempts.error = Some(refusal.why);
                return self.save(&mut record).await.and(Err(Failure::Unfinished(Duration::ZERO)));
            }
            Err(Failure::Authority(refusal)) if record.order.is_some() => {
                record.fail_order(refusal.why, refusal.retry_after, now)
            }
            Err(
                Failure::Name(ref refusal)
                | Failure::Validation(ref refusal)
                | Failure::Internal(ref refusal),
            ) => {
                warn!(name, "cannot get a certificate: {}", refusal.why);
                record.fail_order(refusal.why.clone(), refusal.retry_after, now);
                if matches!(outcome, Err(Failure::Validation(_)))
                    && self.ports.http
                    && self.ports.tls
                {
                    record.switch_challenge(now);
                }
            }
            Err(Failure::Unfinished(at_least)) if at_least > MINUTE => {
                let asked =
                    humantime::format_duration(MINUTE * at_least.as_secs().div_ceil(60) as u32);
                let why = format!(
                    "the authority has not finished the order, and says to wait {asked} (Retry-After)"
                );
                warn!(name, "the order will be continued later: {why}");
                record.postpone(wait(at_least), now);
                record.attempts.error = Some(why);
            }
            Err(Failure::Unfinished(at_least)) => record.postpone(wait(at_least), now),
            Err(failure @ (Failure::Authority(_) | Failure::AccountGone(_))) => {
                record.postpone(Duration::from_secs(1), now);
                self.save(&mut record).await?;
                return Err(failure);
            }
            Err(Failure::NotSaved) => return Err(Failure::NotSaved),
        }
        self.save(&mut record).await
    }

    async fn advance(&self, account: &Account, record: &mut Record) -> Result<Pair, Failure> {
        let (mut order, key) = match record.order.clone() {
            Some(open) => {
                self.save_with_lease(record).await?;
                (account.order(open.url).await?, open.key)
            }
            None => self.create(account, record).await?,
        };

        if order.state().status == OrderStatus::Pending {
            self.answer_challenges(&mut order, record).await?;
            let polled = order.poll_ready(&POLLING).await;
            if order.state().status != OrderStatus::Invalid {
                polled?;
            }
        }
        if order.state().status == OrderStatus::Invalid {
            return Err(why_invalid(&mut order).await.unwrap_or_else(Failure::from));
        }
        if order.state().status == OrderStatus::Ready {
            self.save_with_lease(record).await?;
            let mut request = CertificateParams::new([record.name.clone()])?;
            request.distinguished_name = DistinguishedName::new();
            order.finalize_csr(request.serialize_request(&KeyPair::from_pem(&key)?)?.der()).await?;
        }
        let chain = order.poll_certificate(&POLLING).await?;
        let unusable = |why: String| {
            Failure::Name(Refusal::new(format!("the authority's certificate is unusable: {why}")))
        };
        let pair =
            Pair::try_from(PemPair { chain, key }).map_err(|it| unusable(format!("{it:#}")))?;
        if pair.certificate.covers(&record.name) && Moment::now() < pair.certificate.expires_at {
            Ok(pair)
        } else {
            Err(unusable("it is for another name or, by this host's clock, has expired".into()))
        }
    }

    /// Returns the order, and the private key for its certificate.
    async fn create(
        &self,
        account: &Account,
        record: &mut Record,
    ) -> Result<(Order, String), Failure> {
        record.begin_order(Moment::now());
        self.save(record).await?;
        let order = new_order(account, record).await?;
        self.metrics.tls.orders.add(1);
        let key = KeyPair::generate()?.serialize_pem();
        record.order = Some(OpenOrder {
            url: order.url().to_owned(),
            key: key.clone(),
            key_authorization: None,
        });
        self.save_with_lease(record).await?;
        Ok((order, key))
    }

    async fn answer_challenges(
        &self,
        order: &mut Order,
        record: &mut Record,
    ) -> Result<(), Failure> {
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            // An authority that validates during the POST does not answer it while a firewall drops its
            // connection. The next attempt then uses the other port.
            let was_posted = record.order.as_ref().is_some_and(|it| it.key_authorization.is_some());
            let is_unheard =
                authorization.challenges.iter().all(|it| it.status == ChallengeStatus::Pending);
            if was_posted
                && is_unheard
                && Moment::now().since(record.attempts.last_at) >= https::TIMEOUT
            {
                record.attempts.prefers_tls = !record.attempts.prefers_tls;
            }
            let kind = choose(&authorization.challenges, self.ports, record.attempts.prefers_tls);
            let Some(mut challenge) = kind.and_then(|kind| authorization.challenge(kind)) else {
                return Err(Failure::Name(Refusal::new(
                    "the authority offers no challenge that these listeners can answer",
                )));
            };
            let answer = challenge.key_authorization().as_str().to_owned();
            if let Some(open) = &mut record.order {
                open.key_authorization = Some(answer.clone());
            }
            self.save_with_lease(record).await?;
            self.publish_challenges();
            self.store.wait_until_replicas_answer(&answer).await.map_err(|_| Failure::NotSaved)?;
            if challenge.status == ChallengeStatus::Pending {
                // If it validates during the POST, the reply is where the authority reports a failure.
                challenge.set_ready().await.map_err(|error| match error {
                    Error::Api(problem) => match Failure::from(&problem) {
                        Failure::Name(_) => validation_failed(&challenge.r#type, &problem),
                        other => other,
                    },
                    other => other.into(),
                })?;
            }
        }
        Ok(())
    }

    async fn save_with_lease(&self, record: &mut Record) -> Result<(), Failure> {
        record.attempts.next_at = Moment::now() + LEASE;
        self.save(record).await
    }
}

/// The kind of challenge to answer. One that has begun comes first, since an authority may reuse the
/// authorization of an earlier order.
fn choose(
    offered: &[Challenge],
    ports: ChallengePorts,
    prefers_tls: bool,
) -> Option<ChallengeType> {
    let can_answer = |it: &&Challenge| match it.r#type {
        ChallengeType::Http01 => ports.http,
        ChallengeType::TlsAlpn01 => ports.tls,
        _ => false,
    };
    let merit = |it: &&Challenge| {
        (
            it.status != ChallengeStatus::Invalid,
            it.status != ChallengeStatus::Pending,
            (it.r#type == ChallengeType::TlsAlpn01) == prefers_tls,
        )
    };
    offered.iter().filter(can_answer).max_by_key(merit).map(|it| it.r#type.clone())
}

async fn new_order(account: &Account, record: &Record) -> Result<Order, Failure> {
    let identifiers = [Identifier::Dns(record.name.clone())];
    // Naming the certificate that it replaces exempts an order from Let's Encrypt's limits.
    let with_window = record.issued.as_ref().filter(|it| it.window.is_some());
    if let Some(id) = with_window.and_then(|it| renewal_info::identifier(&it.pair.certificate)) {
        let replacing = NewOrder::new(&identifiers).replaces(id);
        match account.new_order(&replacing).await.map_err(Failure::from) {
            // The old certificate may be another account's, or have been replaced already.
            Err(Failure::Name(it) | Failure::Internal(it)) if it.retry_after.is_none() => {}
            outcome => return outcome,
        }
    }
    Ok(account.new_order(&NewOrder::new(&identifiers)).await?)
}

/// The reason is usually in the challenge that failed, and not in the order.
async fn why_invalid(order: &mut Order) -> Result<Failure, Error> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        let challenges = &authorization.refresh().await?.challenges;
        if let Some((kind, problem)) =
            challenges.iter().find_map(|it| Some((&it.r#type, it.error.as_ref()?)))
        {
            return Ok(validation_failed(kind, problem));
        }
    }
    let problem = order.state().error.as_ref();
    Ok(Failure::Name(
        problem.map_or_else(|| Refusal::new("the order expired, or was refused"), Into::into),
    ))
}

fn validation_failed(kind: &ChallengeType, problem: &Problem) -> Failure {
    let kind = match kind {
        ChallengeType::Http01 => "HTTP-01, on port 80",
        _ => "TLS-ALPN-01, on port 443",
    };
    let why = format!("validation failed ({kind}): {}", Refusal::from(problem).why);
    Failure::Validation(Refusal::new(why))
}
