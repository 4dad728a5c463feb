use super::{Target, Verdict, Visit, forward};

/// Where a domain sends the visitors that none of its links took.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Landing {
    pub root_target: Option<Target>,
    pub not_found_target: Option<Target>,
}

impl Landing {
    pub fn root(&self, visit: &Visit, location: &mut Vec<u8>) -> Option<Verdict> {
        let target = self.root_target.as_ref().filter(|_| visit.path == b"/")?;
        target.as_bytes().clone_into(location);
        forward::add_query(visit.query, location);
        (!visit.is_at(location)).then_some(Verdict::FOUND)
    }

    /// The one answer for unknown, disabled, archived and not yet started links.
    pub fn not_found(&self, visit: &Visit, location: &mut Vec<u8>) -> Verdict {
        match &self.not_found_target {
            Some(target) if !visit.is_at(target.as_bytes()) => {
                target.as_bytes().clone_into(location);
                Verdict::FOUND
            }
            _ => Verdict::NotFound,
        }
    }
}
