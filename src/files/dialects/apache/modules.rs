//! Which modules and which version `<IfModule>` and `<IfVersion>` find.

use std::collections::HashSet;

/// These are built into Debian's Apache, and so have no `LoadModule`.
const BUILT_IN: &str = "core so watchdog http_core http log_config logio version unixd";
/// Those that come with Apache 2.4. A name that ends in `_` stands for all that start so.
const STOCK: &str = "access_compat actions alias allowmethods asis auth_basic auth_digest auth_form authn_ authnz_ \
    authz_ autoindex brotli buffer cache cache_disk cache_socache cern_meta cgi cgid charset_lite data dav dav_fs \
    dav_lock dbd deflate dir dumpio env expires ext_filter file_cache filter headers http2 ident imagemap include \
    info lbmethod_ ldap log_debug log_forensic lua macro md mime mime_magic mpm_event negotiation proxy proxy_ \
    ratelimit reflector remoteip reqtimeout request rewrite sed session session_ setenvif slotmem_ socache_ speling \
    ssl status substitute suexec unique_id userdir usertrack vhost_alias xml2enc";
const VERSION: [u32; 3] = [2, 4, 72];

#[derive(Default)]
pub(super) struct Modules {
    loaded: HashSet<String>,
}

/// `rewrite` for both `mod_rewrite.c` and `rewrite_module`.
fn short_name(name: &str) -> Option<String> {
    let file = name.strip_suffix(".c").map(|it| it.strip_prefix("mod_").unwrap_or(it));
    Some(match file.or(name.strip_suffix("_module"))? {
        mpm @ ("event" | "worker" | "prefork") => format!("mpm_{mpm}"),
        other => other.into(),
    })
}

impl Modules {
    pub fn load(&mut self, name: &str) {
        self.loaded.extend(short_name(name));
    }

    /// Only a configuration that loads the modules which every server needs can be taken to list them all.
    pub fn has(&self, name: &str) -> bool {
        // People write `mod_rewrite` too, and mean it.
        let name = short_name(name).unwrap_or(name.trim_start_matches("mod_").into());
        let is_listed = |list: &str| {
            list.split(' ').any(|it| it == name || it.ends_with('_') && name.starts_with(it))
        };
        self.loaded.contains(&name)
            || is_listed(BUILT_IN)
            || !self.loaded.contains("authz_core") && is_listed(STOCK)
    }
}

/// Takes the arguments of `<IfVersion>`. `None` if they are not a comparison of numbers.
pub(super) fn has_version(words: &[String]) -> Option<bool> {
    let (operator, text) = match words {
        [text] => ("=", text),
        [operator, text] => (operator.as_str(), text),
        _ => return None,
    };
    let mut asked = [0; 3];
    for (number, text) in asked.iter_mut().zip(text.split('.')) {
        *number = text.parse().ok()?;
    }
    let holds = match operator.trim_start_matches('!') {
        "=" | "==" => VERSION == asked,
        "<" => VERSION < asked,
        "<=" => VERSION <= asked,
        ">" => VERSION > asked,
        ">=" => VERSION >= asked,
        _ => return None,
    };
    Some(holds != operator.starts_with('!'))
}
