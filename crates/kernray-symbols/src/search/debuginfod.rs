//! Fetches debug files by build id, into the cache that other debuginfod clients share.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use kernray_files::Blob;
use kernray_model::BuildId;
use percent_encoding::percent_decode_str;
use ureq::tls::{RootCerts, TlsConfig};

/// How long a server's "not found" is remembered, as an empty file.
const MISS_LIFE: Duration = Duration::from_secs(600);
/// A download that falls below this many bytes in each time-out is given up.
const LEAST_PROGRESS: u64 = 100 << 10;
/// `ima:enforcing` demands signed files from the servers that follow it, up to the next `ima:` tag.
const UNVERIFIABLE: &str = "ima:enforcing demands a check of signatures that kernray cannot make; \
    fetch the file with `debuginfod-find`, or put ima:ignore before that server";

#[derive(Clone, Debug)]
pub struct Debuginfod {
    urls: Vec<String>,
    cache: PathBuf,
    timeout: Duration,
    /// Servers that failed or may not be asked, and why. Each costs one time-out, not one for each object.
    down: Arc<Mutex<Vec<(String, String)>>>,
}

impl Debuginfod {
    /// `urls` is the value of `DEBUGINFOD_URLS`. `None` if it names no server.
    pub fn new(urls: &str, cache: PathBuf, timeout: Duration) -> Option<Self> {
        let (mut servers, mut down, mut is_enforcing) = (Vec::new(), Vec::new(), false);
        for word in urls.split_whitespace() {
            if let Some(policy) = word.strip_prefix("ima:") {
                is_enforcing = policy == "enforcing";
            } else if word.contains("://") {
                let url = word.trim_end_matches('/').to_string();
                down.extend(is_enforcing.then(|| (url.clone(), UNVERIFIABLE.into())));
                servers.push(url);
            }
        }
        let down = Arc::new(Mutex::new(down));
        (!servers.is_empty()).then_some(Self { urls: servers, cache, timeout, down })
    }

    pub(crate) fn path(&self, id: BuildId, kind: &str) -> PathBuf {
        self.cache.join(id.to_string()).join(kind)
    }

    /// Makes sure that [`Self::path`] holds the `debuginfo` or `executable`, or says why not.
    pub(crate) fn fetch(&self, id: BuildId, kind: &str) -> Result<(), String> {
        let path = self.path(id, kind);
        let not_found = || format!("is not on {}", self.urls.join(" or "));
        match fs::metadata(&path) {
            Ok(cached) if cached.len() > 0 && File::open(&path).is_ok() => return Ok(()),
            Ok(miss)
                if miss.len() == 0
                    && miss
                        .modified()
                        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFE)) =>
            {
                return Err(not_found());
            }
            _ => {}
        }
        let down = || self.down.lock().unwrap_or_else(PoisonError::into_inner);
        for url in &self.urls {
            if down().iter().any(|(failed, _)| failed == url) {
                continue;
            }
            let file = format!("{url}/buildid/{id}/{kind}");
            let fetched = match file.strip_prefix("file://") {
                Some(local) => copy(local, &path),
                None => self.download(file, &path),
            };
            match fetched {
                Ok(()) => return Ok(()),
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error) => down().push((url.clone(), error.to_string())),
            }
        }
        if let Some((url, error)) = down().first() {
            return Err(format!("could not be fetched from {url}: {error}"));
        }
        save(&path, |_| Ok(())).ok();
        Err(not_found())
    }

    fn download(&self, url: String, path: &Path) -> Result<(), ureq::Error> {
        let limit = Some(self.timeout);
        #[allow(deprecated, reason = "the post-quantum provider takes minutes to build")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(RootCerts::PlatformVerifier)
                    .unversioned_rustls_crypto_provider(ring)
                    .build(),
            )
            .timeout_resolve(limit)
            .timeout_connect(limit)
            .timeout_recv_response(limit);
        let body = config.build().new_agent().get(url).call()?.into_body();
        // A kernel's debug file may rightly take many minutes, so the body has no time limit, only
        // one on stalling. A read cannot be cancelled; a thread that is stuck in one is left behind.
        let (sender, blocks) = mpsc::sync_channel(4);
        thread::spawn(move || {
            let mut reader = body.into_reader();
            loop {
                let mut block = Vec::new();
                let read = reader.by_ref().take(LEAST_PROGRESS).read_to_end(&mut block);
                let is_last = !matches!(read, Ok(1..));
                if sender.send(read.map(|_| block)).is_err() || is_last {
                    break;
                }
            }
        });
        Ok(save(path, |out| {
            loop {
                let started = Instant::now();
                let stalled = |_| {
                    io::Error::other(format!(
                        "the download stalled for {} s",
                        started.elapsed().as_secs()
                    ))
                };
                match &blocks.recv_timeout(self.timeout).map_err(stalled)??[..] {
                    [] => return Ok(()),
                    block => out.write_all(block)?,
                }
            }
        })?)
    }
}

/// `url` is what follows `file://`: an empty host or `localhost`, and a path.
fn copy(url: &str, path: &Path) -> Result<(), ureq::Error> {
    let source =
        percent_decode_str(url.strip_prefix("localhost").unwrap_or(url)).decode_utf8_lossy();
    match Blob::open_regular(Path::new(&*source)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ureq::Error::StatusCode(404)),
        opened => Ok(save(path, |out| io::copy(&mut opened?.reader(), out).map(drop))?),
    }
}

fn save(path: &Path, write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    kernray_files::replace_own(path, write)
}
