//! The settings that LinkCtrl reads from its environment and not from its database, which hopd
//! therefore has to be given.

use crate::link::{RedirectStatus, host};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Attached to LinkCtrl")]
pub struct LinkCtrlSettings {
    /// The status of its redirects: 302, 303 or 307
    #[arg(long, env = "HOPD_LINKCTRL_STATUS", value_name = "STATUS", value_parser = status, default_value = "302")]
    pub linkctrl_status: RedirectStatus,
    /// The one host that serves its default domain [default: any]
    #[arg(long, env = "HOPD_LINKCTRL_HOST", value_name = "HOST")]
    pub linkctrl_host: Option<String>,
}

impl Default for LinkCtrlSettings {
    fn default() -> Self {
        Self { linkctrl_status: RedirectStatus::Found, linkctrl_host: None }
    }
}

impl LinkCtrlSettings {
    pub(super) fn serves_default_domain(&self, authority: &[u8]) -> bool {
        self.linkctrl_host.as_ref().is_none_or(|host| host::is_same(host.as_bytes(), authority))
    }
}

fn status(text: &str) -> Result<RedirectStatus, String> {
    use RedirectStatus::*;
    let found =
        [Found, SeeOther, Temporary].into_iter().find(|&it| (it as u16).to_string() == text);
    found.ok_or_else(|| "write 302, 303 or 307".into())
}
