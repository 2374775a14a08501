//! Makes a container on Podman, and first what Docker would make with it.

use bollard::models::{ContainerCreateBody, MountVolumeOptions, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use futures_util::TryStreamExt;
use hyper::Uri;
use hyper::http::uri::PathAndQuery;

use super::spec;
use crate::engine::EngineError;
use crate::engine::archive::Archive;
use crate::engine::docker::client::Client;
use crate::model::error::Error;

const CREATE: &str = "/v5.0.0/libpod/containers/create";
/// Podman makes no container without an image.
const EMPTY_IMAGE: &str = "localhost/arq-empty";

pub async fn create_container(
    client: &Client,
    name: &str,
    mut body: ContainerCreateBody,
) -> Result<(), EngineError> {
    let runtime = (body.host_config.as_ref()).and_then(|it| it.runtime.as_deref());
    // Its API takes a runtime, and then uses its default all the same.
    if let Some(runtime) = client.capabilities().await?.other_runtime(runtime) {
        let error = Error::invalid(format!(
            "Podman cannot give a container the runtime {runtime}"
        ));
        let hint = "take `runtime` out of the profile, and start Podman's service with --runtime";
        return Err(error.with_hint(hint).into());
    }
    if body.image.is_none() {
        import_empty_image(client).await?;
        body.image = Some(EMPTY_IMAGE.into());
    }
    let mut seeds = false;
    for mount in body
        .host_config
        .clone()
        .and_then(|it| it.mounts)
        .unwrap_or_default()
    {
        if let (Some(name), Some(options)) = (mount.source, mount.volume_options) {
            seeds |= options.no_copy != Some(true);
            create_volume(client, name, options).await?;
        }
    }

    // The answer has the same form in both APIs, so bollard can carry the request.
    let spec = Bytes::from(spec::translate(name, &body).to_string());
    let api = client.api()?.with_request_modifier(move |mut request| {
        let mut uri = request.uri().clone().into_parts();
        uri.path_and_query = Some(PathAndQuery::from_static(CREATE));
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
        request.map(|_| bollard::body_full(spec.clone()))
    });
    let creating = api.create_container(None::<CreateContainerOptions>, body);
    client.call_for_profile(creating).await?;
    if seeds && let Err(error) = seed_volumes(client, name).await {
        // The caller takes a failure to mean that there is no container.
        let _ = client
            .call(client.api()?.remove_container(name, None))
            .await;
        return Err(error);
    }
    Ok(())
}

/// Podman copies the image's files into new volumes when it first mounts them, as for an upload.
async fn seed_volumes(client: &Client, container: &str) -> Result<(), EngineError> {
    let options = UploadToContainerOptions {
        path: "/".into(),
        ..Default::default()
    };
    let nothing = bollard::body_full(Archive::new().finish()?);
    let api = client.api()?;
    client
        .call(api.upload_to_container(container, Some(options), nothing))
        .await
}

/// Leaves one that exists as it is.
async fn create_volume(
    client: &Client,
    name: String,
    options: MountVolumeOptions,
) -> Result<(), EngineError> {
    // Unless it is given an owner, Podman hands an empty volume to whoever next starts with it.
    let mut flags = vec!["uid=0".to_owned()];
    flags.extend((options.driver_config).and_then(|it| it.options?.remove("o")));
    // Podman takes no lock while it picks a quota's project id, so two volumes could get the same.
    static PICKING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = match flags.len() > 1 {
        true => Some(PICKING.lock().await),
        false => None,
    };
    let request = VolumeCreateRequest {
        name: Some(name),
        labels: options.labels,
        driver_opts: Some([("o".into(), flags.join(","))].into()),
        ..Default::default()
    };
    let api = client.api()?;
    let create = || client.call(api.create_volume(request.clone()));
    match create().await {
        // Of two that make it at once, one is refused.
        Err(EngineError::Refused(_)) => create().await.map(drop),
        created => created.map(drop),
    }
}

async fn import_empty_image(client: &Client) -> Result<(), EngineError> {
    let api = client.api()?;
    if (client.call_optional(api.inspect_image(EMPTY_IMAGE)).await?).is_some() {
        return Ok(());
    }
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(EMPTY_IMAGE.into()),
        ..Default::default()
    };
    let root = bollard::body_full(Archive::new().finish()?);
    let importing = api.create_image(Some(options), Some(root), None);
    client.call(importing.try_collect::<Vec<_>>()).await?;
    Ok(())
}
