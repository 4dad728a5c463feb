//! Opens the stored account, or registers one, and notes when the authority fails as a whole.

use instant_acme::{Account, Error, NewAccount};
use tracing::{info, warn};

use super::{
    Acme,
    failure::{Failure, Refusal},
    record::{ACCOUNT, Attempts, Record, Registration},
    schedule::LEASE,
};
use crate::link::Moment;

impl Acme {
    /// `None` if there is no account yet. The next attempt has then been scheduled.
    pub(super) async fn account(&self) -> Option<Account> {
        let mut record = self.store.records().get(ACCOUNT);
        let stored_id = record.registration.as_ref().and_then(|it| it.credentials["id"].as_str());
        if let Some(account) = self.account.borrow().clone().filter(|it| Some(it.id()) == stored_id)
        {
            return Some(account);
        }
        let before = record.attempts.clone();
        let refusal = match self.open_account(&mut record).await {
            Ok(account) => return Some(self.account.borrow_mut().insert(account).clone()),
            Err(Failure::NotSaved | Failure::Unfinished(_)) => return None,
            Err(
                Failure::Name(it)
                | Failure::Validation(it)
                | Failure::Authority(it)
                | Failure::Internal(it)
                | Failure::AccountGone(it),
            ) => it,
        };
        self.pause(Record { attempts: before, ..record }, refusal).await;
        None
    }

    async fn open_account(&self, record: &mut Record) -> Result<Account, Failure> {
        let (builder, email) =
            (Account::builder_with_http(Box::new(self.https.clone())), &self.config.email);
        let contact = format!("mailto:{email}");
        if let Some(registration) = &mut record.registration
            && let Ok(credentials) = serde_json::from_value(registration.credentials.clone())
        {
            let account = builder.from_credentials(credentials).await?;
            if registration.email != *email && account.update_contacts(&[&contact]).await.is_ok() {
                registration.email.clone_from(email);
                self.save(record).await?;
            }
            return Ok(account);
        }
        // This keeps other replicas, and this one after a crash, from registering at the same time.
        record.attempts.pause(None, Moment::now());
        record.attempts.next_at = record.attempts.next_at.max(Moment::now() + LEASE);
        self.save(record).await?;
        let new = NewAccount {
            contact: &[&contact],
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (directory, binding) =
            (self.config.directory.clone(), self.config.external_account.as_ref());
        let (account, credentials) = builder.create(&new, directory, binding).await?;
        let credentials = serde_json::to_value(credentials).map_err(Error::Json)?;
        record.registration = Some(Registration { email: email.clone(), credentials });
        // The count of failures is reset only by an order, in case each new account is refused.
        record.attempts.next_at = Moment::now();
        self.save(record).await?;
        info!(account = account.id(), "registered with the certificate authority");
        Ok(account)
    }

    /// Makes all names wait. Jobs that were under way together fail together, and count as one.
    pub(super) async fn authority_failed(&self, refusal: Refusal, is_account_gone: bool) {
        let mut record = self.store.records().get(ACCOUNT);
        let resume_at = Moment::now() + refusal.retry_after.unwrap_or_default();
        if record.attempts.next_at <= resume_at {
            record.registration.take_if(|_| is_account_gone);
            self.pause(record, refusal).await;
        }
    }

    async fn pause(&self, mut record: Record, Refusal { why, retry_after }: Refusal) {
        warn!("no certificates can be ordered for now: {why}");
        record.attempts.pause(retry_after, Moment::now());
        record.attempts.error = Some(why);
        _ = self.save(&mut record).await;
    }

    pub(super) async fn authority_answered(&self) {
        let record = self.store.records().get(ACCOUNT);
        if record.attempts.failures > 0 && record.attempts.next_at <= Moment::now() {
            _ = self.save(&mut Record { attempts: Attempts::default(), ..record }).await;
        }
    }
}
