//! Unpacks a container image into a root file system. See docs/scenarios.md.

mod content;
mod layout;
mod source;
mod unpack;

use std::fs;

use anyhow::{Context, Result, ensure};
use layout::{Contents, Layout};
use observatory_core::model::Text;
use source::Source;
use unpack::Unpacker;

use super::{
    root_path::{create_folder, name_the_guest},
    runtime::RunDir,
    scenario::{ImageDefaults, Scenario},
};

/// An unpacked image. Dropping it removes the files.
pub struct Image {
    _files: RunDir,
}

impl Image {
    /// If the scenario names an image, makes that its root, and fills in what the scenario leaves
    /// open from the image's configuration. Keep the result for as long as the scenario runs.
    pub fn unpack_for(scenario: &mut Scenario) -> Result<Option<Self>> {
        let Some(reference) = scenario.image.clone() else { return Ok(None) };
        let (files, defaults, digest) =
            unpack(&reference).with_context(|| format!("cannot use the image {reference}"))?;
        scenario.image_digest = Some(digest);
        scenario.adopt_image(files.path("root"), defaults)?;
        Ok(Some(Self { _files: files }))
    }
}

fn unpack(reference: &str) -> Result<(RunDir, ImageDefaults, Text)> {
    let source = Source::open(reference)?;
    let layout = Layout(&source.folder);
    let Contents { configuration, digest, layers } = layout.contents(source.tag)?;

    let files = RunDir::new()?;
    let root = files.path("root");
    fs::create_dir(&root)?;
    let mut unpacker = Unpacker::new(&root);
    for (index, (layer, digest)) in layers.iter().zip(configuration.rootfs().diff_ids()).enumerate()
    {
        let number = index + 1;
        let file = layout.open(layer)?;
        let size = file.metadata()?.len();
        let found = unpacker.apply(file, Some(size)).with_context(|| format!("layer {number}"))?;
        ensure!(found == *digest, "it is damaged: layer {number} does not match its digest");
    }

    let config = configuration.config().clone().unwrap_or_default();
    for volume in config.volumes().iter().flatten() {
        create_folder(&root, volume.as_ref()).context("cannot make the folder of a volume")?;
    }
    name_the_guest(&root).context("cannot write its /etc/hosts")?;
    let set = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let defaults = ImageDefaults {
        // `ENTRYPOINT [""]` is how a Dockerfile clears that of its base.
        entrypoint: config.entrypoint().clone().filter(|words| *words != [""]).unwrap_or_default(),
        command: config.cmd().clone().unwrap_or_default(),
        env: config.env().clone().unwrap_or_default(),
        user: set(config.user()),
        workdir: set(config.working_dir()),
    };
    Ok((files, defaults, digest))
}
