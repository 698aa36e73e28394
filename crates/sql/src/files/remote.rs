//! Buckets and web servers, behind a blocking interface.
//!
//! Requests run on a runtime of our own, so that they can be awaited from any thread: a decoding
//! thread, or a query planner inside somebody else's runtime.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{SinkExt, Stream, StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::runtime::{Handle, Runtime};
use url::{Position, Url};

use crate::{Error, Monitor, Result, lock};

/// Ranges start small, since inference wants only the start of a file, and double up to the second size.
const RANGE_BYTES: (u64, u64) = (256 << 10, 8 << 20);
/// How many ranges of one object, or parts of one upload, are under way at once.
pub(super) const IN_FLIGHT: usize = 3;
const FOLDERS_IN_FLIGHT: usize = 16;
const WEB_SILENCE: Duration = Duration::from_secs(60);

pub(crate) fn runtime() -> Result<Handle> {
    // A forked child has none of its parent's threads, so it gets a runtime of its own.
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut current = lock(&RUNTIME);
    match *current {
        Some((process, runtime)) if process == std::process::id() => Ok(runtime.handle().clone()),
        _ => {
            Ok(current.insert((std::process::id(), Box::leak(Box::new(Runtime::new()?)))).1.handle().clone())
        }
    }
}

/// The items of `source`, which runs until they are no longer wanted.
pub(crate) fn iterate<T: Send + 'static, S: Stream<Item = Result<T>> + Send + 'static>(
    source: S,
    monitor: &Monitor,
) -> impl Iterator<Item = Result<T>> + Send + use<T, S> {
    let (mut sender, receiver) = mpsc::channel(1);
    let monitor = monitor.clone();
    let started = runtime().map(|runtime| {
        runtime.spawn(async move {
            let forward = source.map(|item| Ok(Some(item))).forward(sender.clone());
            let last = monitor.cancellable(forward).await.err().map(Err);
            sender.send(last).await.ok();
        })
    });
    // Only a `None` that was sent ends the items, so a task that dies is never taken for one that finished.
    let died =
        started.err().unwrap_or_else(|| Error::io(io::ErrorKind::Other, "a transfer ended unexpectedly"));
    futures::executor::block_on_stream(receiver).chain([Some(Err(died))]).map_while(|item| item)
}

/// Awaits `work` from synchronous code.
pub(crate) fn block_on<T: Send + 'static, E: Into<Error>>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
    monitor: &Monitor,
) -> Result<T> {
    iterate(stream::once(async { work.await.map_err(Into::into) }), monitor)
        .next()
        .unwrap_or(Err(Error::cancelled()))
}

/// A bucket, or a web server.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(crate) client: Arc<dyn ObjectStore>,
    /// The scheme and the bucket or host.
    origin: Arc<str>,
    /// Only for a bucket.
    pub(super) uploads: Option<Hidden<Arc<dyn MultipartStore>>>,
    /// Only for a web server: the user and the query of its URL, which may be secrets.
    web_secrets: Option<Hidden<Arc<str>>>,
}

#[derive(Clone)]
pub(super) struct Hidden<T>(pub(super) T);

impl<T> std::fmt::Debug for Hidden<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

pub(crate) fn key(path: &Path) -> Result<Key> {
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    Key::parse(parts.join("/")).map_err(|error| object_store::Error::from(error).into())
}

impl Store {
    /// Reads the URL `scheme://rest`, and returns the store and the key in it.
    pub(super) fn connect(scheme: &str, rest: &str, anonymous: bool) -> Result<(Self, String)> {
        if matches!(scheme, "http" | "https") {
            return Self::connect_to_web(&format!("{scheme}://{rest}"));
        }
        // A key is not percent-encoded, and a `?` in it is a wildcard.
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let origin = format!("{scheme}://{bucket}");
        if bucket.contains(':') {
            return Err(Error::usage("credentials come from the environment, not from a bucket's URL"));
        }
        let store = match scheme {
            "s3" | "s3a" => {
                let builder = AmazonS3Builder::from_env().with_url(&origin);
                let unsigned = AmazonS3ConfigKey::SkipSignature;
                Self::bucket(
                    if anonymous { builder.with_config(unsigned, "true") } else { builder }.build()?,
                    &origin,
                )
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env().with_url(&origin);
                Self::bucket(
                    if anonymous { builder.with_skip_signature(true) } else { builder }.build()?,
                    &origin,
                )
            }
            "az" | "abfs" | "abfss" => {
                let builder = MicrosoftAzureBuilder::from_env().with_url(&origin);
                Self::bucket(
                    if anonymous { builder.with_skip_signature(true) } else { builder }.build()?,
                    &origin,
                )
            }
            _ => {
                let error = Error::usage(format!("{scheme}:// is not a known kind of URL"));
                return Err(error
                    .with_hint("s3://, gs://, az://, https:// and file:// are, and for reading ignite://"));
            }
        };
        Ok((store, key.to_owned()))
    }

    fn bucket(client: impl ObjectStore + MultipartStore, origin: &str) -> Self {
        let client = Arc::new(client);
        Self {
            client: client.clone(),
            origin: origin.into(),
            uploads: Some(Hidden(client)),
            web_secrets: None,
        }
    }

    fn connect_to_web(text: &str) -> Result<(Self, String)> {
        let mut url = Url::parse(text).map_err(|error| Error::usage(format!("{}: {error}", redact(text))))?;
        let key = percent_encoding::percent_decode_str(&url.path()[1..]).decode_utf8_lossy().into_owned();
        url.set_path("");
        // One request carries a whole file, however long that takes. Silence is timed instead.
        let options = ClientOptions::new().with_allow_http(url.scheme() == "http").with_timeout_disabled();
        let client =
            Arc::new(HttpBuilder::new().with_url(url.as_str()).with_client_options(options).build()?);
        let origin = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        let secrets = [&url[Position::BeforeUsername..Position::BeforeHost], url.query().unwrap_or_default()];
        let web_secrets = Some(Hidden(secrets.concat().into()));
        Ok((Self { client, origin: origin.into(), uploads: None, web_secrets }, key))
    }

    pub(crate) fn is_web(&self) -> bool {
        self.web_secrets.is_some()
    }

    pub(super) fn has_secret(&self) -> bool {
        self.web_secrets.as_ref().is_some_and(|secrets| !secrets.0.is_empty())
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    pub(super) fn show(&self, path: &Path) -> PathBuf {
        format!("{}/{}", self.origin, path.display()).into()
    }

    /// Tells apart two files that are shown alike, because only the queries of their URLs differ.
    pub(super) fn identify(&self, shown: &Path) -> PathBuf {
        shown.join(self.web_secrets.as_ref().map_or("", |secrets| &secrets.0))
    }

    pub(super) fn head(&self, path: &Path, monitor: &Monitor) -> Result<Option<ObjectMeta>> {
        if path.as_os_str().is_empty() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(None);
        }
        // A signed URL is good for GET only. Its body is dropped unread.
        let (client, key, options) =
            (self.client.clone(), key(path)?, GetOptions::new().with_head(!self.is_web()));
        let request = async move {
            match unless_silent(client.get_opts(&key, options)).await? {
                Ok(response) => Ok(Some(response.meta)),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(Error::from(error)),
            }
        };
        block_on(request, monitor)
    }

    /// The objects below `folder` and their relative paths. Only admitted folders are entered.
    pub(super) fn list(
        &self,
        folder: &Path,
        admit: &dyn Fn(&Path) -> bool,
        monitor: &Monitor,
    ) -> Result<Vec<(PathBuf, ObjectMeta)>> {
        if self.is_web() {
            let error =
                Error::io(io::ErrorKind::NotFound, "no such file, and a web server cannot list its files");
            return Err(error.with_hint("name each file, or a series as name@N"));
        }
        let root = key(folder)?;
        let below = |key: &Key| {
            let relative = Path::new(key.as_ref()).strip_prefix(root.as_ref()).ok()?;
            (!relative.as_os_str().is_empty() && admit(relative)).then(|| relative.to_owned())
        };
        let (mut objects, mut folders) = (Vec::new(), vec![root.clone()]);
        while !folders.is_empty() {
            let client = self.client.clone();
            let requests = stream::iter(std::mem::take(&mut folders)).map(move |folder| {
                let client = client.clone();
                async move { Ok((client.list_with_delimiter(Some(&folder)).await?, folder)) }
            });
            for listing in iterate(requests.buffer_unordered(FOLDERS_IN_FLIGHT), monitor) {
                let (listing, folder) = listing?;
                let inner = listing.common_prefixes.into_iter();
                folders.extend(inner.filter(|inner| *inner != folder && below(inner).is_some()));
                // Consoles mark a folder with an empty object of the same name.
                let files = listing.objects.into_iter().filter(|object| object.location != folder);
                objects.extend(files.filter_map(|object| Some((below(&object.location)?, object))));
            }
        }
        Ok(objects)
    }

    /// The content of `object`, in chunks. The store's client resumes a connection that is cut.
    pub(super) fn download(
        &self,
        object: &ObjectMeta,
        monitor: &Monitor,
    ) -> impl Iterator<Item = io::Result<Bytes>> + Send + use<> {
        let (client, object) = (self.client.clone(), object.clone());
        let chunks = if self.is_web() { whole_body(client, object) } else { ranges(client, object) };
        iterate(chunks, monitor).map(|chunk| Ok(chunk?))
    }

    /// The content of a small object, unless there is none.
    pub(crate) fn fetch(&self, path: &Path, monitor: &Monitor) -> Result<Option<(Bytes, ObjectMeta)>> {
        use object_store::Error::{NotFound, PermissionDenied};
        let (client, key) = (self.client.clone(), key(path)?);
        let request = async move {
            let response = match client.get(&key).await {
                // A store says that an object does not exist only to those who may list the bucket.
                Err(NotFound { .. } | PermissionDenied { .. }) => return Ok(None),
                response => response?,
            };
            let object = response.meta.clone();
            response.bytes().await.map(|content| Some((content, object)))
        };
        block_on(request, monitor)
    }

    /// The names of the objects directly in `folder`.
    pub(crate) fn names_in(&self, folder: &Path, monitor: &Monitor) -> Result<Vec<String>> {
        let (client, root) = (self.client.clone(), key(folder)?);
        let request = async move {
            let objects = client.list_with_delimiter(Some(&root)).await?.objects;
            let keys = objects.iter().map(|object| &object.location).filter(|key| **key != root);
            Ok::<_, Error>(keys.filter_map(|key| Some(key.filename()?.to_owned())).collect())
        };
        block_on(request, monitor)
    }

    /// Makes an object with nothing in it.
    pub(crate) fn touch(&self, path: &Path) -> Result<()> {
        let (client, key) = (self.client.clone(), key(path)?);
        block_on(async move { client.put(&key, PutPayload::new()).await.map(drop) }, &Monitor::default())
    }

    pub(crate) fn delete(&self, path: &Path) -> Result<()> {
        let (client, key) = (self.client.clone(), key(path)?);
        block_on(async move { client.delete(&key).await }, &Monitor::default())
    }
}

async fn unless_silent<T>(work: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Error::io(io::ErrorKind::TimedOut, "the server has sent nothing for a minute");
    tokio::time::timeout(WEB_SILENCE, work).await.map_err(silent)
}

/// Many web servers know no ranges.
fn whole_body(client: Arc<dyn ObjectStore>, object: ObjectMeta) -> BoxStream<'static, Result<Bytes>> {
    let body = async move {
        let body = unless_silent(client.get(&object.location)).await??.into_stream();
        Ok::<_, Error>(stream::try_unfold(body, |mut body| async move {
            Ok(unless_silent(body.try_next()).await??.map(|chunk| (chunk, body)))
        }))
    };
    stream::once(body).try_flatten().boxed()
}

/// Short requests, so that none waits on a slow consumer, all for the version that was listed.
fn ranges(client: Arc<dyn ObjectStore>, object: ObjectMeta) -> BoxStream<'static, Result<Bytes>> {
    let size = object.size;
    let after =
        move |end: u64| (end < size).then(|| end..size.min(end + end.clamp(RANGE_BYTES.0, RANGE_BYTES.1)));
    let requests =
        stream::iter(std::iter::successors(after(0), move |last| after(last.end))).map(move |range| {
            let options = GetOptions::new().with_range(Some(range)).with_if_match(object.e_tag.clone());
            let (client, key) = (client.clone(), object.location.clone());
            let request = tokio::spawn(async move { client.get_opts(&key, options).await?.bytes().await });
            async { Ok(request.await.map_err(io::Error::from)??) }
        });
    requests.buffered(IN_FLIGHT).boxed()
}

/// `message` without the passwords and queries of its URLs, or any credential from the environment.
/// Servers quote requests back in their errors.
pub(crate) fn redact(message: &str) -> String {
    let words = message.split_inclusive(|c: char| c.is_whitespace() || "()<>\"'".contains(c));
    let mut message: String = words.map(redact_url).collect();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_secret = ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|store| name.starts_with(store))
            && ["KEY", "SECRET", "TOKEN", "PASSWORD"].iter().any(|word| name.contains(word));
        if is_secret && value.len() >= 4 {
            message = message.replace(&*value, "***");
        }
    }
    message
}

/// `word` may end with the character that ended it.
fn redact_url(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let end = &rest[rest.trim_end_matches(|c: char| c.is_whitespace() || "()<>\"'".contains(c)).len()..];
    let (address, query) = rest.split_once('?').map_or((rest, None), |(address, _)| (address, Some("?***")));
    let authority = &address[..address.find('/').unwrap_or(address.len())];
    let address = &address[authority.rfind('@').map_or(0, |at| at + 1)..];
    format!("{scheme}://{address}{}", query.map(|query| format!("{query}{end}")).unwrap_or_default())
}
