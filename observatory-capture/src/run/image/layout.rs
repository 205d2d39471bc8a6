//! Finds an image's configuration and layers in a folder: an OCI layout, or what `docker save` packs.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use observatory_common::kernel::arch::by_arch;
use observatory_core::model::Text;
use observatory_support::phrase::some_of;
use oci_spec::image::{
    Arch as Platform, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os,
};
use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{arch::ARCH, run::root_path::resolve};

const MAX_JSON_BYTES: u64 = 4 << 20;
const MAX_LAYERS: usize = 256;
const MAX_INDEX_DEPTH: usize = 4;
const NAME_ANNOTATIONS: [&str; 2] =
    ["org.opencontainers.image.ref.name", "io.containerd.image.name"];

pub(crate) struct Layout<'a>(pub &'a Path);

pub(crate) struct Contents {
    pub configuration: ImageConfiguration,
    /// Of the configuration, which names every layer by its own.
    pub digest: Text,
    /// Lowest first, as paths in the layout.
    pub layers: Vec<PathBuf>,
}

/// An entry of the manifest.json that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

impl Layout<'_> {
    /// `tag` chooses among several images.
    pub(crate) fn contents(&self, tag: Option<&str>) -> Result<Contents> {
        let (configuration, layers) = if self.0.join("manifest.json").exists() {
            let saved: Vec<SavedImage> = self.json("manifest.json".as_ref())?;
            let image = choose(saved, tag, |image| image.repo_tags.clone().unwrap_or_default())?;
            (image.config, image.layers.unwrap_or_default())
        } else if self.0.join("index.json").exists() {
            let manifest = self.manifest(tag)?;
            (blob(manifest.config()), manifest.layers().iter().map(blob).collect())
        } else {
            bail!(
                "it has neither index.json nor manifest.json, so it is not an OCI layout or `docker \
                 save` archive; for a root file system, pass its folder as --rootfs"
            );
        };
        let digest =
            format!("sha256:{}", const_hex::encode(Sha256::digest(self.read(&configuration)?)))
                .into();
        let configuration: ImageConfiguration = self.json(&configuration)?;
        let (os, arch) = (configuration.os(), configuration.architecture());
        ensure!(runs_here(os, arch), foreign([format!("{os}/{arch}")]));
        ensure!(layers.len() <= MAX_LAYERS, "it has more than the limit of {MAX_LAYERS} layers");
        ensure!(
            layers.len() == configuration.rootfs().diff_ids().len(),
            "it is damaged: its manifest and its configuration list different layers"
        );
        Ok(Contents { configuration, digest, layers })
    }

    fn manifest(&self, mut tag: Option<&str>) -> Result<ImageManifest> {
        let mut index: ImageIndex = self.json("index.json".as_ref())?;
        for _ in 0..MAX_INDEX_DEPTH {
            let (ours, others): (Vec<_>, Vec<_>) = index.manifests().iter().partition(|entry| {
                entry.platform().as_ref().is_none_or(|it| runs_here(it.os(), it.architecture()))
            });
            let platforms = others.iter().filter_map(|entry| entry.platform().as_ref());
            let platforms = platforms.map(|it| format!("{}/{}", it.os(), it.architecture()));
            ensure!(!ours.is_empty() || others.is_empty(), foreign(platforms));
            // A 64-bit image may come with a 32-bit one.
            let is_32_bit = |entry: &&Descriptor| {
                entry
                    .platform()
                    .as_ref()
                    .is_some_and(|it| it.architecture().to_string() != ARCH.go_name())
            };
            let (compat, native): (Vec<_>, Vec<_>) = ours.into_iter().partition(is_32_bit);
            let mut entries = if native.is_empty() { compat } else { native };
            // It may also come in builds for newer processors, as `v2`. The lowest runs on any.
            let variant = |entry: &Descriptor| entry.platform().as_ref()?.variant().clone();
            entries.sort_by_key(|entry| (names(entry), variant(entry)));
            entries.dedup_by(|later, first| {
                names(later) == names(first) && variant(later) != variant(first)
            });
            let entry = choose(entries, tag.take(), |it| names(it))?;
            let kind = entry.media_type().to_string();
            if !kind.contains("index") && !kind.contains("manifest.list") {
                return self.json(&blob(entry));
            }
            index = self.json(&blob(entry))?;
        }
        bail!("its indexes are nested more than the limit of {MAX_INDEX_DEPTH} deep")
    }

    /// Opens a plain file of the layout. No name and no symlink can reach another.
    pub(crate) fn open(&self, name: &Path) -> Result<File> {
        let found = resolve(self.0, name)?;
        ensure!(
            !found.leads_out && found.path.is_file(),
            "it is damaged: it lacks the file {}",
            name.display()
        );
        Ok(File::open(found.path)?)
    }

    fn json<T: DeserializeOwned>(&self, name: &Path) -> Result<T> {
        serde_json::from_slice(&self.read(name)?)
            .with_context(|| format!("it is damaged: cannot read {}", name.display()))
    }

    fn read(&self, name: &Path) -> Result<Vec<u8>> {
        let (shown, mut bytes) = (name.display(), Vec::new());
        let length = self.open(name)?.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            length as u64 <= MAX_JSON_BYTES,
            "{shown} is larger than the limit of {} MiB",
            MAX_JSON_BYTES >> 20
        );
        // Both formats name a file after its digest.
        let stem =
            name.file_stem().and_then(|stem| const_hex::decode(stem.as_encoded_bytes()).ok());
        ensure!(
            stem.filter(|digest| digest.len() == 32)
                .is_none_or(|it| it == Sha256::digest(&bytes)[..]),
            "it is damaged: {shown} does not match its digest"
        );
        Ok(bytes)
    }
}

fn blob(descriptor: &Descriptor) -> PathBuf {
    let digest = descriptor.digest();
    Path::new("blobs").join(digest.algorithm().to_string()).join(digest.digest())
}

fn names(descriptor: &Descriptor) -> Vec<String> {
    let annotations = descriptor.annotations().as_ref();
    NAME_ANNOTATIONS.iter().filter_map(|key| annotations?.get(*key).cloned()).collect()
}

fn runs_here(os: &Os, arch: &Platform) -> bool {
    *os == Os::Linux && [ARCH.go_name(), by_arch("386", "arm")].contains(&arch.to_string().as_str())
}

fn foreign(platforms: impl IntoIterator<Item = String>) -> String {
    let platforms = Text::from(some_of(platforms, 5));
    let host = ARCH.go_name();
    format!("it is for {platforms}, and this host is linux/{host}; get the image for that platform")
}

fn choose<T>(
    mut images: Vec<T>,
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<T> {
    let all = Text::from(some_of(images.iter().flat_map(&names), 10));
    if let Some(tag) = tag {
        let ends = [format!(":{tag}"), format!("/{tag}")];
        let is_it = |name: &String| name == tag || ends.iter().any(|end| name.ends_with(end));
        images.retain(|image| names(image).iter().any(is_it));
        ensure!(!images.is_empty(), "it holds no image `{tag}`; it has: {all}");
    }
    ensure!(images.len() < 2, "it holds several images; choose one as PATH:NAME from: {all}");
    images.pop().context("it holds no image")
}
