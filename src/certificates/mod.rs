//! The certificates that are served and the keys of session tickets, and keeping both current.
//!
//! | Path | Job |
//! | --- | --- |
//! | `served.rs` | what the workers and the admin listener read |
//! | `keeper.rs` | the thread that keeps that current |
//! | `names.rs`, `survey.rs` | which names need a certificate, and which certificate each gets |
//! | `www.rs` | which `www.` names lead here |
//! | `directory.rs` | the certificates in `--tls-dir` |
//! | `acme/` | ordering and renewing the others |

mod acme;
mod certificate;
mod directory;
mod keeper;
mod names;
mod served;
mod session;
mod survey;
mod ticket_file;
mod www;

use std::time::Duration;

pub use acme::{AcmeConfig, AcmeFlags, ChallengePorts};
pub use keeper::{Keeper, KeeperConfig};
pub use served::{CHALLENGE_PREFIX, Certificates};
pub use survey::{Listed, sort_by_need_of_attention};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
