//! Buckets and web servers, behind a blocking interface.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::runtime::{block_on, iterate};
use crate::error::redact;
use crate::{Error, Monitor, ReadOptions, Result, lock};

/// Ranges start small, since inference wants only the start of a file, and double up to the second size.
const RANGE_BYTES: (u64, u64) = (256 << 10, 8 << 20);
/// How many ranges of one object, or parts of one upload, are under way at once.
pub(super) const IN_FLIGHT: usize = 3;
const FOLDERS_IN_FLIGHT: usize = 16;
const WEB_SILENCE: Duration = Duration::from_secs(60);

/// A bucket, or a web server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Store {
    /// The scheme and the bucket or host.
    origin: String,
    anonymous: bool,
    /// `None` in a process that this was sent to, which connects with its own credentials.
    #[serde(skip)]
    connection: Option<Connection>,
}

#[derive(Clone)]
struct Connection {
    client: Arc<dyn ObjectStore>,
    /// Only for a bucket that the environment describes.
    uploads: Option<Arc<dyn MultipartStore>>,
    /// For a web server: the user and the query of its URL.
    secrets: Arc<str>,
    /// Whether the client is the caller's own.
    is_given: bool,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// The version of an object that was found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Object {
    pub(super) key: PathBuf,
    pub(super) size: u64,
    pub(super) e_tag: Option<String>,
}

impl From<ObjectMeta> for Object {
    fn from(ObjectMeta { location, size, e_tag, .. }: ObjectMeta) -> Self {
        Self { key: location.as_ref().into(), size, e_tag }
    }
}

pub(crate) fn key(path: &Path) -> Result<Key> {
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    Key::parse(parts.join("/")).map_err(|error| object_store::Error::from(error).into())
}

impl Connection {
    fn to_bucket(client: impl ObjectStore + MultipartStore) -> Self {
        let client = Arc::new(client);
        Self { client: client.clone(), uploads: Some(client), secrets: "".into(), is_given: false }
    }
}

impl Store {
    /// Reads the URL `scheme://rest`, and returns the store and the key in it.
    pub(super) fn connect(scheme: &str, rest: &str, options: &ReadOptions) -> Result<(Self, String)> {
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (origin, is_web) = (format!("{scheme}://{host}"), matches!(scheme, "http" | "https"));
        // A given client would not send what a signed URL has in its query, nor its password.
        let is_signed = is_web && (host.contains('@') || rest.contains('?'));
        let Some(client) = options.stores.find(&origin).filter(|_| !is_signed) else {
            return Self::from_environment(scheme, rest, options.anonymous);
        };
        let connection = Some(Connection { client, uploads: None, secrets: "".into(), is_given: true });
        let key = if is_web { percent_decode_str(key).decode_utf8_lossy() } else { key.into() };
        Ok((Self { origin, anonymous: false, connection }, key.into_owned()))
    }

    fn from_environment(scheme: &str, rest: &str, anonymous: bool) -> Result<(Self, String)> {
        if matches!(scheme, "http" | "https") {
            return Self::connect_to_web(&format!("{scheme}://{rest}"));
        }
        // A key is not percent-encoded, and a `?` in it is a wildcard.
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let origin = format!("{scheme}://{bucket}");
        if bucket.contains(':') {
            return Err(Error::usage("credentials come from the environment, not from a bucket's URL"));
        }
        let connection = match scheme {
            "s3" | "s3a" => {
                let builder = AmazonS3Builder::from_env().with_url(&origin);
                let unsigned = AmazonS3ConfigKey::SkipSignature;
                Connection::to_bucket(
                    if anonymous { builder.with_config(unsigned, "true") } else { builder }.build()?,
                )
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env().with_url(&origin);
                Connection::to_bucket(
                    if anonymous { builder.with_skip_signature(true) } else { builder }.build()?,
                )
            }
            "az" | "abfs" | "abfss" => {
                let builder = MicrosoftAzureBuilder::from_env().with_url(&origin);
                Connection::to_bucket(
                    if anonymous { builder.with_skip_signature(true) } else { builder }.build()?,
                )
            }
            _ => {
                let error = Error::usage(format!("{scheme}:// is not a known kind of URL"));
                return Err(error
                    .with_hint("s3://, gs://, az://, https:// and file:// are, and for reading ignite://"));
            }
        };
        Ok((Self { origin, anonymous, connection: Some(connection) }, key.to_owned()))
    }

    fn connect_to_web(text: &str) -> Result<(Self, String)> {
        let mut url = Url::parse(text).map_err(|error| Error::usage(format!("{}: {error}", redact(text))))?;
        let key = percent_decode_str(&url.path()[1..]).decode_utf8_lossy().into_owned();
        url.set_path("");
        // One request carries a whole file, however long that takes. Silence is timed instead.
        let options = ClientOptions::new().with_allow_http(url.scheme() == "http").with_timeout_disabled();
        let client =
            Arc::new(HttpBuilder::new().with_url(url.as_str()).with_client_options(options).build()?);
        let origin = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        let secrets = [&url[Position::BeforeUsername..Position::BeforeHost], url.query().unwrap_or_default()];
        let connection =
            Connection { client, uploads: None, secrets: secrets.concat().into(), is_given: false };
        Ok((Self { origin, anonymous: false, connection: Some(connection) }, key))
    }

    fn connection(&self) -> Result<Connection> {
        // These last as long as the process, so that credentials are not fetched again for each task.
        static SHARED: Mutex<BTreeMap<(String, bool), Store>> = Mutex::new(BTreeMap::new());
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        let (mut shared, name) = (lock(&SHARED), (self.origin.clone(), self.anonymous));
        if !shared.contains_key(&name) {
            let (scheme, rest) = self.origin.split_once("://").unwrap_or_default();
            shared.insert(name.clone(), Self::from_environment(scheme, rest, self.anonymous)?.0);
        }
        shared[&name].connection()
    }

    pub(crate) fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.connection()?.client)
    }

    pub(super) fn uploads(&self) -> Result<Option<Arc<dyn MultipartStore>>> {
        Ok(self.connection()?.uploads)
    }

    /// Whether it can only fetch whole files. A client that is given can do what a bucket's can.
    pub(crate) fn is_web(&self) -> bool {
        self.origin.starts_with("http")
            && !self.connection.as_ref().is_some_and(|connection| connection.is_given)
    }

    fn secrets(&self) -> &str {
        self.connection.as_ref().map_or("", |connection| &connection.secrets)
    }

    /// Whether another process can reach it with nothing from this one.
    pub(super) fn can_travel(&self) -> bool {
        self.connection
            .as_ref()
            .is_none_or(|connection| connection.secrets.is_empty() && !connection.is_given)
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    pub(super) fn show(&self, path: &Path) -> PathBuf {
        format!("{}/{}", self.origin, path.display()).into()
    }

    /// Tells apart two files that are shown alike, because only the queries of their URLs differ.
    pub(crate) fn identify(&self, shown: &Path) -> PathBuf {
        shown.join(self.secrets())
    }

    pub(super) fn head(&self, path: &Path, monitor: &Monitor) -> Result<Option<Object>> {
        if path.as_os_str().is_empty() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(None);
        }
        // A signed URL is good for GET only. Its body is dropped unread.
        let (client, key, options) =
            (self.client()?, key(path)?, GetOptions::new().with_head(!self.is_web()));
        let request = async move {
            match unless_silent(client.get_opts(&key, options)).await? {
                Ok(response) => Ok(Some(response.meta.into())),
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
    ) -> Result<Vec<(PathBuf, Object)>> {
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
            let client = self.client()?;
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
                objects.extend(files.filter_map(|object| Some((below(&object.location)?, object.into()))));
            }
        }
        Ok(objects)
    }

    /// The content of `object`, in chunks. The store's client resumes a connection that is cut.
    pub(super) fn download(
        &self,
        object: &Object,
        monitor: &Monitor,
    ) -> Result<impl Iterator<Item = io::Result<Bytes>> + Send + use<>> {
        let (client, key) = (self.client()?, key(&object.key)?);
        let chunks =
            if self.is_web() { whole_body(client, key) } else { ranges(client, key, object.clone()) };
        Ok(iterate(chunks, monitor).map(|chunk| Ok(chunk?)))
    }

    /// The content of a small object, unless there is none.
    pub(crate) fn fetch(&self, path: &Path, monitor: &Monitor) -> Result<Option<(Bytes, ObjectMeta)>> {
        use object_store::Error::{NotFound, PermissionDenied};
        let (client, key) = (self.client()?, key(path)?);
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
        let (client, root) = (self.client()?, key(folder)?);
        let request = async move {
            let objects = client.list_with_delimiter(Some(&root)).await?.objects;
            let keys = objects.iter().map(|object| &object.location).filter(|key| **key != root);
            Ok::<_, Error>(keys.filter_map(|key| Some(key.filename()?.to_owned())).collect())
        };
        block_on(request, monitor)
    }

    /// Makes an object with nothing in it.
    pub(crate) fn touch(&self, path: &Path) -> Result<()> {
        let (client, key) = (self.client()?, key(path)?);
        block_on(async move { client.put(&key, PutPayload::new()).await.map(drop) }, &Monitor::default())
    }

    pub(crate) fn delete(&self, path: &Path) -> Result<()> {
        let (client, key) = (self.client()?, key(path)?);
        block_on(async move { client.delete(&key).await }, &Monitor::default())
    }
}

async fn unless_silent<T>(work: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Error::io(io::ErrorKind::TimedOut, "the server has sent nothing for a minute");
    tokio::time::timeout(WEB_SILENCE, work).await.map_err(silent)
}

/// Many web servers know no ranges.
fn whole_body(client: Arc<dyn ObjectStore>, key: Key) -> BoxStream<'static, Result<Bytes>> {
    let body = async move {
        let body = unless_silent(client.get(&key)).await??.into_stream();
        Ok::<_, Error>(stream::try_unfold(body, |mut body| async move {
            Ok(unless_silent(body.try_next()).await??.map(|chunk| (chunk, body)))
        }))
    };
    stream::once(body).try_flatten().boxed()
}

/// Short requests, so that none waits on a slow consumer, all for the version that was listed.
fn ranges(client: Arc<dyn ObjectStore>, key: Key, object: Object) -> BoxStream<'static, Result<Bytes>> {
    let size = object.size;
    let after =
        move |end: u64| (end < size).then(|| end..size.min(end + end.clamp(RANGE_BYTES.0, RANGE_BYTES.1)));
    let requests =
        stream::iter(std::iter::successors(after(0), move |last| after(last.end))).map(move |range| {
            let options = GetOptions::new().with_range(Some(range)).with_if_match(object.e_tag.clone());
            let (client, key) = (client.clone(), key.clone());
            let request = tokio::spawn(async move { client.get_opts(&key, options).await?.bytes().await });
            async { Ok(request.await.map_err(io::Error::from)??) }
        });
    requests.buffered(IN_FLIGHT).boxed()
}
