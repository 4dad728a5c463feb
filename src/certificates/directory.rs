//! Loads certificates from a directory. If a certificate and its key cannot be read, their last
//! good version is still served.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use rustls_pki_types::{
    CertificateDer, PrivateKeyDer,
    pem::{self, PemObject},
};
use tracing::{info, warn};

use super::certificate::{ByName, Certificate, is_address};
use crate::metrics::TlsMetrics;

pub(super) struct CertificateDirectory {
    path: PathBuf,
    pub by_name: ByName,
    /// Whether the last attempt to list the directory failed.
    is_unreadable: bool,
    /// Keyed by the path of the certificate chain.
    pairs: BTreeMap<PathBuf, Pair>,
}

/// The paths of a certificate chain and of its private key. They may be the same file.
type Files = [PathBuf; 2];

#[derive(Default)]
struct Pair {
    /// Each file's inode number and ctime (seconds and nanoseconds) when it was last read.
    version: Option<[Option<(u64, i64, i64)>; 2]>,
    is_failing: bool,
    /// The last version that loaded.
    good: Option<Arc<Certificate>>,
}

impl CertificateDirectory {
    pub fn open(path: PathBuf, metrics: &TlsMetrics) -> anyhow::Result<Self> {
        let mut directory =
            Self { path, by_name: ByName::new(), is_unreadable: false, pairs: BTreeMap::new() };
        directory.read(metrics)?;
        if directory.by_name.is_empty() {
            warn!(directory = %directory.path.display(), "no usable certificate yet: give NAME.crt and NAME.key, or NAME/fullchain.pem and NAME/privkey.pem");
        }
        Ok(directory)
    }

    /// Reloads the pairs that have changed, and returns true if any has. If no usable certificate is
    /// left, the previous ones are still served.
    pub fn refresh(&mut self, metrics: &TlsMetrics) -> bool {
        let outcome = self.read(metrics);
        if let Err(error) = &outcome {
            metrics.failing.set(metrics.failing.get().max(1));
            if !self.is_unreadable {
                warn!("serving the last good certificates: {error:#}");
            }
        }
        self.is_unreadable = outcome.is_err();
        outcome.unwrap_or(false)
    }

    fn read(&mut self, metrics: &TlsMetrics) -> anyhow::Result<bool> {
        let shown = self.path.display();
        let found = find_pairs(&self.path).with_context(|| format!("cannot read {shown}"))?;
        let mut has_changed = false;
        let mut pairs = BTreeMap::new();
        for files in found {
            let mut pair = self.pairs.remove(&files[0]).unwrap_or_default();
            has_changed |= pair.refresh(&files);
            pairs.insert(files[0].clone(), pair);
        }
        // What is left of the old map has been removed from the directory.
        has_changed |= !std::mem::replace(&mut self.pairs, pairs).is_empty();
        let mut good: Vec<_> = self.pairs.values().filter_map(|it| it.good.as_ref()).collect();
        let failing = self.pairs.values().filter(|it| it.is_failing).count();
        metrics.failing.set(failing.max(good.is_empty().into()) as u64);
        if has_changed && !good.is_empty() {
            self.by_name = ByName::from([(String::new(), Arc::clone(good[0]))]);
            let address = good.iter().flat_map(|it| &it.names).find(|it| is_address(it));
            let address = address.cloned();
            // If two certificates cover the same name, the newer one is the renewal and must win.
            good.sort_by_key(|it| it.valid_from);
            for certificate in good {
                let names = certificate.names.iter();
                self.by_name.extend(names.map(|name| (name.clone(), Arc::clone(certificate))));
            }
            // Visitors to an address send no SNI.
            if let Some(certificate) = address.and_then(|it| self.by_name.get(&it)).cloned() {
                self.by_name.insert(String::new(), certificate);
            }
        }
        Ok(has_changed)
    }
}

impl Pair {
    /// Reloads the pair if its files have changed. Returns true if a new version was loaded.
    fn refresh(&mut self, files: &Files) -> bool {
        let version_of =
            |path| fs::metadata(path).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let version = Some(files.each_ref().map(version_of));
        if std::mem::replace(&mut self.version, version) == version {
            return false;
        }
        let (loaded, file) = (load(files), files[0].display());
        // A certificate that has no key and has never loaded, such as a CA certificate kept beside
        // the others, does not count as failing.
        let is_keyless = || {
            self.good.is_none()
                && files[0] == files[1]
                && PrivateKeyDer::from_pem_file(&files[1])
                    .is_err_and(|it| !matches!(it, pem::Error::Io(_)))
        };
        let is_loaded = loaded.is_ok();
        self.is_failing = !is_loaded && !is_keyless();
        match loaded {
            Ok(loaded) => {
                let names = &loaded.names;
                if names.is_empty() {
                    warn!(%file, "this certificate has no subjectAltName, so it serves no name")
                } else {
                    info!(%file, ?names, "certificate loaded")
                }
                self.good = Some(Arc::new(loaded));
            }
            Err(error) => warn!(%file, "certificate not loaded: {error:#}"),
        }
        is_loaded
    }
}

fn load([chain_file, key_file]: &Files) -> anyhow::Result<Certificate> {
    let chain = CertificateDer::pem_file_iter(chain_file)?.collect::<Result<Vec<_>, _>>()?;
    anyhow::ensure!(!chain.is_empty(), "it holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("no unencrypted key can be read from {}", key_file.display()))?;
    Certificate::new(chain, key)
}

fn find_pairs(directory: &Path) -> io::Result<Vec<Files>> {
    let certbot_files = |it: &Path| ["fullchain.pem", "privkey.pem"].map(|name| it.join(name));
    // A directory that cannot be inspected counts as certbot's, so that the error is reported when
    // it is loaded.
    let is_certbot_directory = |it: &Path| !matches!(certbot_files(it)[0].try_exists(), Ok(false));
    let mut pairs = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name == "live" && path.is_dir() {
            pairs.extend(find_pairs(&path)?);
        } else if path.is_dir() {
            pairs.extend(is_certbot_directory(&path).then(|| certbot_files(&path)));
        } else if let Some((stem, "crt" | "pem")) = name.rsplit_once('.')
            && !["key", "privkey"].contains(&stem.rsplit('-').next().unwrap_or(stem))
        {
            let customary = match stem {
                "fullchain" => "privkey.pem".into(),
                "cert" => "key.pem".into(),
                _ => format!("{stem}-key.pem"),
            };
            let key = [format!("{stem}.key"), customary]
                .map(|it| directory.join(it))
                .into_iter()
                .find(|it| it.exists());
            pairs.push([path.clone(), key.unwrap_or(path)]);
        }
    }
    Ok(pairs)
}
