//! Why a job stopped, sorted by who has to wait because of it.

use std::time::{Duration, Instant};

use http::StatusCode;
use instant_acme::{Error, Problem};

use super::https::Unserved;

const MAX_ERROR_CHARS: usize = 500;

pub(super) enum Failure {
    /// The authority refused this name, and the name backs off.
    Name(Refusal),
    /// As above, because the challenge was not answered.
    Validation(Refusal),
    /// The authority is down or refuses every order, so all names wait.
    Authority(Refusal),
    /// The authority had an error of its own, which may or may not be limited to this name.
    Internal(Refusal),
    /// The authority no longer knows the account, so a new one is needed.
    AccountGone(Refusal),
    /// Nothing is wrong, but the order must be continued later, and not before this long.
    Unfinished(Duration),
    /// The record could not be saved, or another replica has taken the job.
    NotSaved,
}

pub(super) struct Refusal {
    pub why: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// The authority's text goes to the log and the database, so it is cut to one short line.
    pub fn new(why: impl ToString) -> Self {
        let why = why.to_string().replace(char::is_control, " ");
        Self { why: why.chars().take(MAX_ERROR_CHARS).collect(), retry_after: None }
    }
}

impl From<&Problem> for Refusal {
    fn from(problem: &Problem) -> Self {
        Self::new(problem.to_string().trim_start_matches("API error: "))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(problem) => Self::from(&problem),
            Error::Timeout(until) => {
                Self::Unfinished(until.map(|it| it - Instant::now()).unwrap_or_default())
            }
            Error::Other(other) => match other.downcast::<Unserved>() {
                Ok(unserved) => Self::from(*unserved),
                Err(other) => Self::Name(Refusal::new(other)),
            },
            other => Self::Name(Refusal::new(format!(
                "the authority's answer is not valid ACME: {other}"
            ))),
        }
    }
}

impl From<&Problem> for Failure {
    fn from(problem: &Problem) -> Self {
        let kind = problem.r#type.as_deref().unwrap_or_default();
        match kind.trim_start_matches("urn:ietf:params:acme:error:") {
            "badNonce" => Self::Unfinished(Duration::ZERO),
            "accountDoesNotExist" => Self::AccountGone(problem.into()),
            "unauthorized" if problem.to_string().contains("deactivated") => {
                Self::AccountGone(problem.into())
            }
            "userActionRequired" => Self::Authority(problem.into()),
            _ => Self::Name(problem.into()),
        }
    }
}

impl From<Unserved> for Failure {
    fn from(Unserved { why, status, retry_after }: Unserved) -> Self {
        // Only its wording shows that a limit of Let's Encrypt is on the account and not the name.
        let is_about_name =
            matches!(status, Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::NOT_FOUND))
                && !why.contains("too many new orders");
        let refusal = Refusal { retry_after, ..Refusal::new(why) };
        match status {
            _ if is_about_name => Self::Name(refusal),
            Some(StatusCode::INTERNAL_SERVER_ERROR) => Self::Internal(refusal),
            _ => Self::Authority(refusal),
        }
    }
}

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        Self::Name(Refusal::new(error))
    }
}
