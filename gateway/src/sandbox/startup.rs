//! The steps that bring a sandbox up: its images, its making or starting, and its equipping.
//!
//! A tombstone brackets a creation, its clone and set-up included. A crash or a client that leaves therefore
//! leaves no half-made sandbox, and nobody has been in one that is deleted.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::checking_out::CheckingOut;
use super::equipping::{Equipping, Reach};
use super::hooks::Transition;
use super::images::ImageSource;
use super::machine::{CreateSource, Filler};
use super::operations::{Operations, unless_cancelled};
use super::setup::SetupRun;
use super::shares::Call;
use super::spec::{self, ImageIds};
use crate::config::{Config, Profile};
use crate::engine::{ContainerSpec, ObservedSandbox, SandboxMeta, StartRequest, WORKSPACE};
use crate::files::Connection;
use crate::guest::GUEST;
use crate::model::error::Error;
use crate::model::names::{ImageName, UserName};
use crate::store::markers::Marker;

/// The engine's work counts against the owner's share.
pub struct Startup<'a> {
    pub operations: &'a Operations,
    pub activity: &'a Arc<Activity>,
    pub cancel: &'a CancellationToken,
}

impl Startup<'_> {
    /// Makes and starts a sandbox, and returns it with the
    /// user that it was made for. It stays if only a service or its set-up fails.
    pub async fn create(
        &self,
        mut sandbox: SandboxMeta,
        origin: &CreateSource,
    ) -> Result<SandboxMeta, Error> {
        let source = origin.original();
        let is_from_image = matches!(origin, CreateSource::Image { .. });
        let operations = self.operations;
        let config = operations.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let setup = spec::setup(&sandbox.recipe, profile).filter(|_| is_from_image);
        // Until the clone is there, the set-up's command is not known.
        let has_clone = sandbox.recipe.checkout.is_some();
        let mut run = self.begin_setup(&sandbox, if has_clone { Some("") } else { setup })?;
        let preparing = async {
            // An ephemeral sandbox has had its reservation since its connection asked for it.
            let reservation = match self.owner().filter(|_| !sandbox.ephemeral) {
                Some(user) => {
                    let size = spec::size(&sandbox.recipe, profile);
                    Some(operations.reserve(user, &sandbox.id, size).await?)
                }
                None => None,
            };
            Ok((reservation, self.prepare(&sandbox, profile).await?))
        };
        let (_reservation, mut spec) = unless_cancelled(self.cancel, preparing).await?;
        if !is_from_image && spec.mounts.iter().any(|mount| mount.target == WORKSPACE) {
            let message = format!(
                "{WORKSPACE} in the profile {} is a mount from the host, which fork cannot copy",
                sandbox.name.profile
            );
            return Err(Error::conflict(message).with_hint("use git"));
        }
        // An ephemeral sandbox needs none: the reconciler deletes any that has no connection.
        if !sandbox.ephemeral {
            (operations.markers.set(&sandbox.id, Marker::Tombstone)).await?;
        }
        let making = async {
            match origin {
                CreateSource::Fork(source) => self.fork(source, &sandbox, &spec).await?,
                _ => self.settle_user(&mut sandbox, profile, &mut spec).await?,
            }
            self.start_on_engine(&sandbox, profile, &spec, None).await?;
            if let CreateSource::Filled { filler, .. } = origin {
                unless_cancelled(self.cancel, self.fill(&sandbox, filler)).await?;
            }
            match run {
                Some(_) => Ok(()),
                None => (operations.markers.clear(&sandbox.id, Marker::Tombstone)).await,
            }
        };
        if let Err(error) = making.await {
            self.roll_back(&sandbox).await;
            return Err(error);
        }
        (operations.record(&sandbox, self.owner(), Transition::Created)).await;
        if let Some(cloning) = run.take_if(|_| has_clone) {
            match self.check_out(&mut sandbox, source, &config, cloning).await {
                Ok(next) => run = next,
                Err(error) => {
                    let step = Transition::Removed(Some("its clone failed".into()));
                    operations.record(&sandbox, self.owner(), step).await;
                    self.roll_back(&sandbox).await;
                    return Err(error);
                }
            }
        }
        match &run {
            Some(run) => self.set_up_new(&sandbox, profile, run).await?,
            None => {
                self.equipping(&sandbox, profile)
                    .before_logins(None)
                    .await?
            }
        }
        Ok(sandbox)
    }

    /// Starts a sandbox that exists, in a new container if its profile or image has changed. The
    /// command `setup` then runs under `setup_allow`.
    pub async fn start(
        &self,
        observed: &ObservedSandbox,
        setup: Option<&str>,
    ) -> Result<(), Error> {
        let operations = self.operations;
        let sandbox = &observed.sandbox;
        let config = operations.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let run = self.begin_setup(sandbox, setup)?;
        let preparing = async {
            let profile = self.without_lost_services(sandbox, profile).await;
            Ok((self.prepare(sandbox, &profile).await?, profile))
        };
        let (spec, startable) = unless_cancelled(self.cancel, preparing).await?;
        let profile = &*startable;
        self.start_on_engine(sandbox, profile, &spec, Some(observed))
            .await?;
        (operations.record(sandbox, self.owner(), Transition::Started)).await;
        let equipping = self.equipping(sandbox, profile);
        match equipping
            .before_logins(run.as_ref().map(|it| (it, Reach::Wide)))
            .await
        {
            // Its files must be within reach whatever has become of a service.
            Err(error) if setup.is_none() => operations.progress.tell(sandbox, &error.to_string()),
            equipped => equipped?,
        }
        Ok(())
    }

    fn owner(&self) -> Option<&UserName> {
        self.activity.owner()
    }

    fn begin_setup(
        &self,
        sandbox: &SandboxMeta,
        command: Option<&str>,
    ) -> Result<Option<SetupRun>, Error> {
        let setups = &self.operations.setups;
        command.map(|it| setups.begin(sandbox, it)).transpose()
    }

    fn equipping<'a>(&'a self, sandbox: &'a SandboxMeta, profile: &'a Profile) -> Equipping<'a> {
        Equipping {
            operations: self.operations,
            sandbox,
            profile,
            activity: self.activity,
            cancel: self.cancel,
        }
    }

    /// Gives a new sandbox its clone. Returns the set-up that is still to run, if there is one.
    async fn check_out(
        &self,
        sandbox: &mut SandboxMeta,
        source: Option<&SandboxMeta>,
        config: &Config,
        cloning: SetupRun,
    ) -> Result<Option<SetupRun>, Error> {
        let operations = self.operations;
        let profile = spec::profile(config, &sandbox.name.profile)?;
        let checking_out = CheckingOut {
            operations,
            config,
            profile,
            activity: self.activity,
            cancel: [self.cancel, &cloning.interrupted],
        };
        if let Some(image) = checking_out.run(sandbox, source).await? {
            let asked = format!("the repository asks for the image {image}");
            operations.progress.tell(sandbox, &asked);
            if let Err(error) = self.make_anew(sandbox, Some(image), &checking_out).await {
                self.make_anew(sandbox, None, &checking_out).await?;
                let note = format!("{asked}, which is not used: {}", error.message());
                operations.checkouts.add_note(&sandbox.id, note).await?;
            }
        }
        drop(cloning);
        let record = operations.checkouts.get(&sandbox.id);
        let setup = spec::setup_with(&sandbox.recipe, profile, record.as_deref());
        let run = self.begin_setup(sandbox, setup.as_deref().filter(|_| source.is_none()))?;
        if run.is_none() {
            operations
                .markers
                .clear(&sandbox.id, Marker::Tombstone)
                .await?;
        }
        Ok(run)
    }

    /// Makes the sandbox again, of `image` or else its profile's. Labels cannot change, and the image
    /// may have another user, so nothing is kept.
    async fn make_anew(
        &self,
        sandbox: &mut SandboxMeta,
        image: Option<ImageName>,
        checking_out: &CheckingOut<'_>,
    ) -> Result<(), Error> {
        let profile = checking_out.profile;
        sandbox.recipe.image = image;
        if let Some(checkout) = &mut sandbox.recipe.checkout {
            checkout.chose_image = true;
        }
        sandbox.recipe.run_as = None;
        let mut spec = unless_cancelled(self.cancel, self.prepare(sandbox, profile)).await?;
        self.operations.delete(self.owner(), &sandbox.id).await?;
        self.settle_user(sandbox, profile, &mut spec).await?;
        self.start_on_engine(sandbox, profile, &spec, None).await?;
        checking_out.run(sandbox, None).await.map(drop)
    }

    async fn set_up_new(
        &self,
        sandbox: &SandboxMeta,
        profile: &Profile,
        run: &SetupRun,
    ) -> Result<(), Error> {
        let operations = self.operations;
        // It would run what another sandbox's agent has written there.
        let reach = match spec::shares_files(profile) {
            true => Reach::Narrow,
            false => Reach::Wide,
        };
        let equipping = self.equipping(sandbox, profile);
        let equipped = equipping.before_logins(Some((run, reach))).await;
        let keeping = operations.markers.clear(&sandbox.id, Marker::Tombstone);
        let kept = match self.cancel.is_cancelled() {
            true => Err(Error::unavailable("the set-up was given up").with_hint("try again")),
            false => keeping.await,
        };
        // An ephemeral sandbox is removed with its connection.
        if kept.is_err() && !sandbox.ephemeral {
            let step = Transition::Removed(Some("its first set-up was given up".into()));
            operations.record(sandbox, self.owner(), step).await;
            self.roll_back(sandbox).await;
        }
        kept.and(equipped)
    }

    /// The profile, less the services whose images cannot be had. They must lock nobody out.
    async fn without_lost_services<'p>(
        &self,
        sandbox: &SandboxMeta,
        profile: &'p Profile,
    ) -> Cow<'p, Profile> {
        let Operations {
            images, progress, ..
        } = self.operations;
        let tell = |line: &str| progress.tell(sandbox, line);
        let mut startable = Cow::Borrowed(profile);
        for (name, service) in spec::services(&sandbox.recipe, profile) {
            let source = ImageSource::Named(service.image.clone());
            if let Err(error) = images.ensure(&source, None, tell).await {
                tracing::warn!(
                    service = &**name,
                    cause = error.to_string(),
                    "starting without a service"
                );
                tell(&format!("starting without the service {name}: {error}"));
                startable.to_mut().services.remove(name);
            }
        }
        startable
    }

    /// Checks the runtime, fetches the images, and says what the container is to be.
    async fn prepare(
        &self,
        sandbox: &SandboxMeta,
        profile: &Profile,
    ) -> Result<ContainerSpec, Error> {
        let Operations {
            engine,
            images,
            progress,
            ..
        } = self.operations;
        if let Some(image) = &sandbox.recipe.image {
            spec::check_image(profile, &sandbox.name.profile, image)?;
        }
        if let Some(runtime) = &profile.runtime {
            engine.check_runtime(runtime).await?;
        }
        // Only where users choose the images could one of them have many fetched at once.
        let chooser = self.owner().filter(|_| sandbox.recipe.image.is_some());
        let mut ids = ImageIds::new();
        for source in spec::image_sources(&sandbox.recipe, profile) {
            if ids.contains_key(&source) {
                continue;
            }
            let id = images.ensure(&source, chooser, |line| progress.tell(sandbox, line));
            let id = id.await?;
            ids.insert(source, id);
        }
        spec::container_spec(sandbox, profile, &ids)
            .ok_or_else(|| Error::internal("an image of the sandbox was not fetched"))
    }

    /// Decides, once and for all, which user a new sandbox is made for.
    async fn settle_user(
        &self,
        sandbox: &mut SandboxMeta,
        profile: &Profile,
        spec: &mut ContainerSpec,
    ) -> Result<(), Error> {
        if spec::takes_images_user(&sandbox.recipe, profile) {
            let Operations { engine, shares, .. } = self.operations;
            let asking = engine.image_user(sandbox, spec);
            spec.run_as = shares.run(self.owner(), Call::Start, asking).await?;
        }
        sandbox.recipe.run_as = spec.run_as.clone();
        Ok(())
    }

    async fn fork(
        &self,
        source: &SandboxMeta,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), Error> {
        let Operations { engine, shares, .. } = self.operations;
        let copy = async { Ok(engine.fork(source, sandbox, spec).await?) };
        unless_cancelled(self.cancel, shares.run(self.owner(), Call::Fork, copy)).await
    }

    async fn fill(&self, sandbox: &SandboxMeta, filler: &Filler) -> Result<(), Error> {
        let fill = filler
            .take()
            .ok_or_else(|| Error::internal("the files were given twice"))?;
        let link = self
            .operations
            .connect(sandbox, self.activity, None)
            .await?;
        let connecting = Connection::inside(&*self.operations.engine, &sandbox.id, &link);
        let filled = async { fill(connecting.await?).await }.await;
        link.end(Error::conflict("the files have been written"));
        filled
    }

    /// Makes a sandbox that does not exist, and does not start it.
    pub async fn provide(&self, sandbox: &SandboxMeta) -> Result<(), Error> {
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let spec = self.prepare(sandbox, profile).await?;
        Ok(self.operations.engine.provide(sandbox, &spec).await?)
    }

    /// Can be cancelled while it waits for its turn, and no longer once the engine is at work.
    async fn start_on_engine(
        &self,
        sandbox: &SandboxMeta,
        profile: &Profile,
        spec: &ContainerSpec,
        observed: Option<&ObservedSandbox>,
    ) -> Result<(), Error> {
        let operations = self.operations;
        let turn = operations.shares.acquire(self.owner(), Call::Start).map(Ok);
        let _permit = unless_cancelled(self.cancel, turn).await?;
        let first_files = async {
            let skeleton = operations.images.skeleton(profile).await?;
            match &sandbox.owner {
                Some(owner) => operations.homes.over(skeleton, owner).await,
                None => Ok(skeleton),
            }
        };
        let request = StartRequest {
            sandbox,
            spec,
            guest: GUEST,
            skeleton: first_files.boxed(),
            observed,
        };
        Ok(operations.engine.start(request).await?)
    }

    /// Deletes a half-made sandbox. Its tombstone stays, as the failed call may yet add to it.
    async fn roll_back(&self, sandbox: &SandboxMeta) {
        if let Err(error) = self.operations.delete(self.owner(), &sandbox.id).await {
            tracing::debug!(
                cause = error.to_string(),
                "cannot roll the sandbox back yet"
            );
        }
        // Only now, or the reconciler would delete it at the same time.
        if !sandbox.ephemeral {
            self.operations.gc_queue.add(&sandbox.id);
        }
    }
}
