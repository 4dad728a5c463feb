//! One order, from its creation to the certificate (RFC 8555, 7.4).
//!
//! Each step is saved before the next begins, so any replica can continue an order at any point.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeStatus, ChallengeType, Identifier, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use tracing::{info, warn};

use super::{
    Acme,
    failure::{Failure, Refusal},
    record::{OpenOrder, Pair, PemPair, Record},
    renewal_info,
    schedule::{LEASE, ORDER_TIMEOUT},
};
use crate::link::Moment;

/// An order that takes longer than this is put aside, so that it holds up no other.
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(12));

impl Acme {
    /// Takes the name's order as far as it goes, and saves the outcome.
    pub(super) async fn order(&self, account: &Account, mut record: Record) -> Result<(), Failure> {
        let outcome = self.advance(account, &mut record).await;
        let (name, now) = (record.name.clone(), Moment::now());
        let age = now.since(record.attempts.last_at);
        let wait = |at_least: Duration| at_least.max(age / 4).max(Duration::from_secs(1));
        match outcome {
            Ok(pair) => {
                info!(name, expires_at = %pair.certificate.expires_at.timestamp(), "certificate obtained");
                record.complete_order(pair, rand::random(), now);
            }
            Err(Failure::Unfinished(_)) if age > ORDER_TIMEOUT => record.fail_order(
                "the authority did not finish the order in an hour".into(),
                None,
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
            let has_begun =
                authorization.challenges.iter().any(|it| it.status != ChallengeStatus::Pending);
            if authorization.status != AuthorizationStatus::Pending || has_begun {
                continue;
            }
            let mut kinds = [
                (self.ports.http, ChallengeType::Http01),
                (self.ports.tls, ChallengeType::TlsAlpn01),
            ];
            kinds.rotate_left(record.attempts.prefers_tls.into());
            let is_offered =
                |kind: &_| authorization.challenges.iter().any(|it| it.r#type == *kind);
            let kind = kinds.into_iter().find(|(can_answer, kind)| *can_answer && is_offered(kind));
            let Some(mut challenge) = kind.and_then(|(_, kind)| authorization.challenge(kind))
            else {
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
            challenge.set_ready().await?;
        }
        Ok(())
    }

    async fn save_with_lease(&self, record: &mut Record) -> Result<(), Failure> {
        record.attempts.next_at = Moment::now() + LEASE;
        self.save(record).await
    }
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
async fn why_invalid(order: &mut Order) -> Result<Failure, instant_acme::Error> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        let challenges = &authorization.refresh().await?.challenges;
        if let Some((kind, problem)) =
            challenges.iter().find_map(|it| Some((&it.r#type, it.error.as_ref()?)))
        {
            let kind = if *kind == ChallengeType::Http01 {
                "HTTP-01, on port 80"
            } else {
                "TLS-ALPN-01, on port 443"
            };
            let why = format!("validation failed ({kind}): {}", Refusal::from(problem).why);
            return Ok(Failure::Validation(Refusal::new(why)));
        }
    }
    let problem = order.state().error.as_ref();
    Ok(Failure::Name(
        problem.map_or_else(|| Refusal::new("the order expired, or was refused"), Into::into),
    ))
}
