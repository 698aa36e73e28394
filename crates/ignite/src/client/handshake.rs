//! Agrees on a version of the protocol, and logs in.

use std::time::Duration;
use std::{env, fmt, io};

use super::connection::Server;
use super::socket::Socket;
use crate::ErrorKind;
use crate::binary::code;
use crate::binary::input::Input;
use crate::error::{Error, Result};

/// Major, minor and patch.
pub(super) type Version = [u16; 3];

const OLDEST: Version = [1, 0, 0];
const WITH_CREDENTIALS: Version = [1, 1, 0];
pub(super) const WITH_FLAGS: Version = [1, 4, 0];
const WITH_FEATURES: Version = [1, 7, 0];

/// As long as the server itself waits for a handshake.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The first bytes of another protocol read as a larger size than this.
const MAX_REPLY: i32 = 1 << 16;
const HANDSHAKE: u8 = 1;
const THIN_CLIENT: u8 = 2;
const AUTHENTICATION_FAILED: i32 = 2000;

pub(super) struct Credentials {
    user: String,
    password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let variable = |name: &str| {
            let value = env::var_os(name).filter(|value| !value.is_empty());
            value
                .map(|value| value.into_string().map_err(|_| Error::usage(format!("{name} is not UTF-8"))))
                .transpose()
        };
        match (variable("IGNITE_USERNAME")?, variable("IGNITE_PASSWORD")?) {
            (Some(user), Some(password)) => Ok(Some(Self { user, password })),
            (None, None) => Ok(None),
            _ => Err(Error::usage("only one of IGNITE_USERNAME and IGNITE_PASSWORD is set")),
        }
    }

    fn appear_in(&self, text: &str) -> bool {
        text.contains(&self.user) || text.contains(&self.password)
    }
}

struct Refusal {
    version: Version,
    message: String,
    status: Option<i32>,
}

pub(super) fn connect(server: &Server) -> Result<(Socket, Version)> {
    let mut version = WITH_FEATURES;
    loop {
        // A server closes the connection after a refusal.
        let mut socket = Socket::connect(server, server.address.timeout.unwrap_or(DEFAULT_TIMEOUT))?;
        let reply = socket.exchange(&hello(version, server.credentials.as_ref()), MAX_REPLY);
        let reply = reply.map_err(|error| match (error.kind(), error.hint()) {
            (ErrorKind::Io(_), None) => error.with_hint(what_to_check(server)),
            _ => error,
        })?;
        let refusal = match reply.as_deref() {
            Some([1, ..]) => return Ok((socket, version)),
            Some([0, refusal @ ..]) => Refusal::read(&mut Input::new(refusal)).ok(),
            _ => None,
        };
        match refusal {
            Some(refusal) if refusal.offers_older_than(version) => version = refusal.version,
            Some(refusal) => return Err(refusal.explain(server.credentials.as_ref())),
            None => {
                let error =
                    Error::io(io::ErrorKind::InvalidData, "the server's greeting is not that of Ignite 2");
                return Err(error.with_hint(what_to_check(server)));
            }
        }
    }
}

fn what_to_check(server: &Server) -> &'static str {
    match server.tls {
        Some(_) => {
            "check that the port is Ignite 2's for thin clients, uses TLS, and wants no other `certfile`"
        }
        None => {
            "check that the port is Ignite 2's for thin clients; if it uses TLS, add `?tls=true` or `?cafile=FILE`"
        }
    }
}

fn hello(version: Version, credentials: Option<&Credentials>) -> Vec<u8> {
    let mut hello = vec![HANDSHAKE];
    hello.extend(version.map(u16::to_le_bytes).as_flattened());
    hello.push(THIN_CLIENT);
    let mut append = |type_code: u8, bytes: &[u8]| {
        hello.push(type_code);
        hello.extend((bytes.len() as i32).to_le_bytes());
        hello.extend(bytes);
    };
    if version >= WITH_FEATURES {
        append(code::BYTE_ARRAY, &[]);
    }
    if let Some(Credentials { user, password }) = credentials.filter(|_| version >= WITH_CREDENTIALS) {
        append(code::STRING, user.as_bytes());
        append(code::STRING, password.as_bytes());
    }
    hello
}

impl Refusal {
    fn read(input: &mut Input) -> Result<Self> {
        let version = [input.u16()?, input.u16()?, input.u16()?];
        let message = String::from_utf8_lossy(input.string()?.unwrap_or_default()).into_owned();
        Ok(Self { version, message, status: input.i32().ok() })
    }

    /// Versions only go down, and none has had a patch, so the attempts are few.
    fn offers_older_than(&self, tried: Version) -> bool {
        self.status != Some(AUTHENTICATION_FAILED) && self.version >= OLDEST && self.version[..2] < tried[..2]
    }

    /// The server's own words are left out where they name the user.
    fn explain(self, credentials: Option<&Credentials>) -> Error {
        let denied = |message| Error::io(io::ErrorKind::PermissionDenied, message);
        let refused = |message| Error::io(io::ErrorKind::ConnectionRefused, message);
        match (self.status, credentials) {
            (Some(AUTHENTICATION_FAILED), None) => {
                denied("authentication failed: the server wants a user name and a password")
                    .with_hint("set IGNITE_USERNAME and IGNITE_PASSWORD")
            }
            (Some(AUTHENTICATION_FAILED), Some(_)) => {
                denied("authentication failed: the server does not accept the user name and password")
                    .with_hint("check IGNITE_USERNAME and IGNITE_PASSWORD")
            }
            (_, Some(credentials)) if credentials.appear_in(&self.message) => {
                refused("the server refused the handshake for this user".to_owned())
            }
            _ => refused(format!("the server refused the handshake: {}", self.message)),
        }
    }
}
