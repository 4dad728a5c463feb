//! Decides whether a visitor passes a link's gates, and which target they get.
//!
//! This is a pure function of the link, the visit and the backend's answers so far. If it lacks an
//! answer, it returns [`Verdict::Ask`], and is called again once that answer has come.

use super::Signature;
use crate::link::{
    Admission, Form, GateCheck, GateQuestion, Gatekeeper, Method, SIGNATURE_PARAMETERS, Snapshot,
    Verdict, Visit, query,
    routing::{Choice, Facts, Missing},
};

/// What the backend has answered about one request so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct GateResults {
    pub is_returning: Option<bool>,
    pub signature: Option<Signature>,
    /// The admission, and the check that it answers. If the link has changed since, another check
    /// may be needed.
    pub admission: Option<(GateCheck, Admission)>,
}

impl Gatekeeper for GateResults {
    /// Everything that can refuse the visitor is checked before a click is spent on them.
    fn admit<'a>(
        &self,
        link: &Snapshot<'a>,
        visit: &Visit,
        key: &[u8],
    ) -> Result<(Choice, &'a [u8]), Verdict> {
        let gates = link.gates;
        if gates.signature {
            match self.signature(visit, key)? {
                Signature::Good => {}
                Signature::Bad => return Err(Verdict::BadSignature),
                Signature::Undecided => return Err(Verdict::Unavailable),
            }
        }
        if !link.is_submitted(visit) {
            let is_not_a_click = || visit.method == Method::Head || !visit.visitor.is_person();
            if gates.password {
                return Err(Verdict::Form(Form::Password));
            }
            if gates.confirm || (gates.click_limit && is_not_a_click()) {
                return Err(Verdict::Form(Form::Confirm));
            }
        }
        // Choosing a target first shows whether the visitor reaches a sequential split, and so
        // needs a rotation, or matches a rule before it.
        let facts = Facts { is_returning: self.is_returning, rotation: None };
        let mut chosen = link.program.choose(visit, key, facts);
        let advances_rotation = chosen == Err(Missing::Rotation);
        if !matches!(chosen, Err(Missing::Returning | Missing::Work))
            && (advances_rotation || gates.password || gates.click_limit)
        {
            let check = GateCheck {
                checks_password: gates.password,
                advances_rotation,
                is_dry_run: visit.method == Method::Head,
            };
            let rotation = Some(self.pass(check)?);
            chosen = chosen.or_else(|_| link.program.choose_arm(visit, key, rotation));
        }
        match chosen {
            Ok(chosen) => Ok(chosen.unwrap_or((Choice::Own, link.target))),
            Err(Missing::Returning) => Err(Verdict::Ask(GateQuestion::IsReturning)),
            Err(Missing::Work) => Err(Verdict::TooMuchWork),
            // This cannot happen, since a missing rotation was supplied above.
            Err(Missing::Rotation) => Err(Verdict::Unavailable),
        }
    }
}

impl GateResults {
    /// Whether the visitor has been let through, which may have spent a click.
    pub fn is_granted(&self) -> bool {
        matches!(self.admission, Some((_, Admission::Granted { .. } | Admission::Repeated { .. })))
    }

    /// Whether the visitor has sent a form again, and so has been counted already.
    pub fn is_repeat(&self) -> bool {
        matches!(self.admission, Some((_, Admission::Repeated { .. })))
    }

    pub(super) fn note_unanswered(&mut self, question: GateQuestion) {
        match question {
            GateQuestion::IsReturning | GateQuestion::Remember => self.is_returning = Some(false),
            GateQuestion::IsSigned => self.signature = Some(Signature::Undecided),
            GateQuestion::MayPass(check) => self.admission = Some((check, Admission::Undecided)),
        }
    }

    fn signature(&self, visit: &Visit, key: &[u8]) -> Result<Signature, Verdict> {
        match &visit.policy.signing_key {
            _ if query::first(visit.query, SIGNATURE_PARAMETERS[0]).is_none() => Ok(Signature::Bad),
            _ if visit.conventions.signs_by_tenant => {
                self.signature.ok_or(Verdict::Ask(GateQuestion::IsSigned))
            }
            // The domain was restored from the dump, which holds no secrets.
            None => Ok(Signature::Undecided),
            signing_key => Ok(Signature::check(signing_key.as_ref(), key, visit.query, visit.now)),
        }
    }

    /// Returns the visitor's position in the rotation, if they have passed `check`.
    fn pass(&self, check: GateCheck) -> Result<u64, Verdict> {
        let admission = self.admission.filter(|(answered, _)| *answered == check);
        Err(match admission.map(|(_, admission)| admission) {
            Some(Admission::Granted { rotation } | Admission::Repeated { rotation, .. }) => {
                return Ok(rotation);
            }
            None => Verdict::Ask(GateQuestion::MayPass(check)),
            Some(Admission::WrongPassword) => Verdict::Form(Form::WrongPassword),
            Some(Admission::TooManyAttempts { wait_seconds }) => {
                Verdict::TooManyAttempts { wait_seconds }
            }
            Some(Admission::Spent) => Verdict::Spent,
            Some(Admission::Undecided) => Verdict::Unavailable,
        })
    }
}
