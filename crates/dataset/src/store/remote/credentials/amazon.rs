//! Credentials for S3, in the order in which the `aws` command looks for them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use configparser::ini::Ini;
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting, AwsCredential};
use serde::Deserialize;

use super::command::FromCommand;
use super::{Provider, of_machine, one_attempt, read_settings};
use crate::store::remote::address::{Address, Service};
use crate::store::remote::bucket::Bucket;
use crate::store::remote::traffic::variable;
use crate::store::remote::transport::{Connector, is_true};
use crate::{Error, Result};

/// A profile with any of these gets its credentials through an exchange, which `aws` makes.
const EXCHANGED: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];
/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);

pub(in crate::store::remote) async fn connect(address: &Address) -> Result<Bucket> {
    let mut builder = AmazonS3Builder::from_env().with_url(&address.origin);
    let skips_signature =
        builder.get_config_value(&Setting::SkipSignature).is_some_and(|flag| is_true(&flag));
    let is_anonymous = address.anonymous || skips_signature;
    let has_keys = builder.get_config_value(&Setting::AccessKeyId).is_some()
        || builder.get_config_value(&Setting::SecretAccessKey).is_some();
    let profile = match is_anonymous {
        true => Profile::default(),
        // Keys in the environment need no profile, so a broken one is not in their way.
        false => {
            Profile::load().or_else(|error| if has_keys { Ok(Profile::default()) } else { Err(error) })?
        }
    };
    let fallbacks = [
        (Setting::Region, profile.get("region")),
        (Setting::Endpoint, profile.get("endpoint_url")),
        (
            Setting::MetadataEndpoint,
            variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").map(|url| url.trim_end_matches('/').into()),
        ),
    ];
    for (setting, value) in fallbacks {
        if let Some(value) = value.filter(|_| builder.get_config_value(&setting).is_none()) {
            builder = builder.with_config(setting, value);
        }
    }
    let provider = if is_anonymous { None } else { find(&builder, &profile, has_keys).await? };
    let lacks_credentials = provider.is_none() && !is_anonymous;
    let builder = match provider {
        Some(provider) => builder.with_credentials(provider),
        None => builder.with_credentials(fixed(String::new(), String::new(), None)).with_skip_signature(true),
    };
    Bucket::on_amazon(
        builder.with_retry(one_attempt()).with_http_connector(Connector(Service::S3)),
        lacks_credentials,
    )
}

async fn find(
    builder: &AmazonS3Builder,
    profile: &Profile,
    has_keys: bool,
) -> Result<Option<Provider<AwsCredential>>> {
    let is_set = |setting: &Setting| builder.get_config_value(setting).is_some();
    let of_object_store = || builder.clone().build().map(|client| Arc::clone(client.credentials()));
    if has_keys || [Setting::WebIdentityTokenFile, Setting::RoleArn].iter().all(is_set) {
        return Ok(Some(of_object_store()?));
    }
    if EXCHANGED.iter().any(|name| profile.get(name).is_some()) {
        let words = &["aws", "configure", "export-credentials", "--format", "process"];
        let hint = "this profile needs version 2 of the `aws` command, and for SSO a recent `aws sso login`";
        return Ok(Some(FromCommand::start(words, hint, parse_exported).await?));
    }
    match (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => return Ok(Some(fixed(id, secret, profile.get("aws_session_token")))),
        (None, None) => {}
        _ => {
            return Err(Error::usage(
                "the AWS profile has only one of aws_access_key_id and aws_secret_access_key",
            ));
        }
    }
    if is_set(&Setting::ContainerCredentialsRelativeUri)
        || [Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile].iter().all(is_set)
    {
        return Ok(Some(of_object_store()?));
    }
    match variable("AWS_EC2_METADATA_DISABLED").is_some_and(|flag| is_true(&flag)) {
        true => Ok(None),
        false => Ok(of_machine(&of_object_store()?).await),
    }
}

fn fixed(key_id: String, secret_key: String, token: Option<String>) -> Provider<AwsCredential> {
    Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token }))
}

fn parse_exported(output: &str) -> Option<(AwsCredential, Option<SystemTime>)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Exported {
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<String>,
    }
    let Exported { access_key_id, secret_access_key, session_token, expiration } =
        serde_json::from_str(output).ok()?;
    let expiry = expiration.map(|time| chrono::DateTime::parse_from_rfc3339(&time)).transpose().ok()?;
    // The command may hand out the same credentials until they expire, and is not run for each request.
    let until = expiry
        .map(|expiry| (SystemTime::from(expiry) - MARGIN).max(SystemTime::now() + Duration::from_secs(1)));
    Some((
        AwsCredential { key_id: access_key_id, secret_key: secret_access_key, token: session_token },
        until,
    ))
}

/// The settings of one profile, from both of the files that have them.
#[derive(Default)]
struct Profile(HashMap<String, String>);

impl Profile {
    fn load() -> Result<Self> {
        let named = variable("AWS_PROFILE").or(variable("AWS_DEFAULT_PROFILE"));
        let name = named.as_deref().unwrap_or("default");
        let (mut settings, mut exists) = (HashMap::new(), false);
        for (path_variable, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let in_home = || Some(std::env::home_dir()?.join(".aws").join(file));
            let Some(path) = variable(path_variable).map(PathBuf::from).or_else(in_home) else { continue };
            let Some(text) = read_settings(&path)? else { continue };
            let mut parser = Ini::new_cs();
            // A `#` or a `;` within a line is part of its value, and an indented line part of the value above.
            parser.set_inline_comment_symbols(Some(&[]));
            parser.set_multiline(true);
            let sections = parser.read(text).map_err(|cause| Error::usage(cause).in_file(path.display()))?;
            let is_own = |title: &str| match title.strip_prefix("profile ") {
                Some(title) if file == "config" => title.trim().trim_matches(['"', '\'']) == name,
                _ => title == name && (file == "credentials" || name == "default"),
            };
            for (_, section) in sections.into_iter().filter(|(title, _)| is_own(title)) {
                exists = true;
                settings.extend(
                    section.into_iter().filter_map(|(key, value)| Some((key.to_lowercase(), value?))),
                );
            }
        }
        if named.is_some() && name != "default" && !exists {
            let error = Error::usage(format!("there is no AWS profile {name:?}"));
            return Err(error
                .with_hint("`AWS_PROFILE` names it; `aws configure list-profiles` shows those that exist"));
        }
        Ok(Self(settings))
    }

    fn get(&self, name: &str) -> Option<String> {
        Some(self.0.get(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }
}
