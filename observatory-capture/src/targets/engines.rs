//! What a container's user calls it, from the files that its engine keeps. No engine is asked, so none
//! needs to be running, and no socket needs to be open to us.

use std::{
    collections::BTreeMap,
    fs::OpenOptions,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use observatory_core::model::{Sandbox, Text};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    host::{process::file_name, view},
    session::Privacy,
};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TEXT_BYTES: usize = 256;

const NAMESPACE: &str = "io.kubernetes.pod.namespace";
const POD: &str = "io.kubernetes.pod.name";
const CONTAINER: &str = "io.kubernetes.container.name";
/// The kubelet's labels, and the annotations that containerd writes in their place.
const KUBERNETES: [(&str, &str); 3] = [
    (NAMESPACE, "io.kubernetes.cri.sandbox-namespace"),
    (POD, "io.kubernetes.cri.sandbox-name"),
    (CONTAINER, "io.kubernetes.cri.container-name"),
];
const IMAGE: [&str; 3] =
    ["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName", "io.containerd.image.name"];
/// The id of the container that holds a pod's namespaces, under containerd and under CRI-O.
const POD_ID: [&str; 2] = ["io.kubernetes.cri.sandbox-id", "io.kubernetes.cri-o.SandboxID"];

type Labels = BTreeMap<String, String>;

/// The path may come from any user, and may be a pipe, a device or a huge file. If we do not have
/// the file, the host may.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let path = &if path.exists() { path.to_owned() } else { view::path(path) };
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Description {
    pub container_id: Option<Text>,
    pub name: Option<Text>,
    pub image: Option<Text>,
    /// All of them, secrets too.
    pub labels: Labels,
    pub program: Option<Text>,
}

/// The parts of a bundle's `config.json` that say what it is. Its environment is never read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    annotations: Option<Labels>,
    mounts: Option<Vec<Mount>>,
    process: Option<SpecProcess>,
}

#[derive(Deserialize)]
struct Mount {
    source: Option<PathBuf>,
}

#[derive(Deserialize)]
struct SpecProcess {
    args: Option<Vec<String>>,
}

/// What Docker or Podman adds to the bundle.
#[derive(Default)]
struct Known {
    name: Option<String>,
    image: Option<String>,
    labels: Option<Labels>,
}

impl Description {
    pub(crate) fn of_container(id: &Text, bundle: Option<&Path>) -> Self {
        let spec = bundle.and_then(read_spec).unwrap_or_default();
        let known = docker(id, &spec).or_else(|| podman(id, bundle?)).unwrap_or_default();
        let annotations = spec.annotations.unwrap_or_default();
        let image = IMAGE.iter().find_map(|&key| annotations.get(key).cloned()).or(known.image);
        let name = known.name.or_else(|| annotations.get("nerdctl/name").cloned());
        let pod = pod_labels(&annotations);
        let labels = known.labels.or(pod).unwrap_or(annotations);
        let program = spec.process.and_then(|it| it.args?.into_iter().next());
        Self {
            container_id: Some(id.clone()),
            name: Some(short(pod_name(&labels).or(name).as_deref().unwrap_or(id))),
            image: image.as_deref().filter(|image| !image.is_empty()).map(short),
            labels,
            program: program.map(|path| short(&Text::from_bytes(file_name(path.as_bytes())))),
        }
    }

    pub(crate) fn apply_to(self, sandbox: &mut Sandbox, privacy: &Privacy) {
        sandbox.container_id = self.container_id.or(sandbox.container_id.take());
        sandbox.name = self.name.or(sandbox.name.take());
        sandbox.image = self.image.or(sandbox.image.take());
        sandbox.program = self.program.or(sandbox.program.take());
        let kept = self.labels.iter().filter(|(key, _)| privacy.keeps_label(key));
        sandbox.labels.extend(kept.map(|(key, value)| (short(key), short(value))));
    }
}

/// The id of the pod that a bundle's container is part of.
pub(crate) fn pod_of(bundle: &Path) -> Option<Text> {
    let annotations = read_spec(bundle)?.annotations?;
    POD_ID.iter().find_map(|&key| annotations.get(key)).map(|id| id.as_str().into())
}

fn read_spec(bundle: &Path) -> Option<Spec> {
    read_json(&bundle.join("config.json"))
}

pub(crate) fn short(text: &str) -> Text {
    match text.floor_char_boundary(MAX_TEXT_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// The labels of a container of Kubernetes. A pod's annotations are left out: they may hold its whole
/// manifest, with secrets.
fn pod_labels(annotations: &Labels) -> Option<Labels> {
    let of_crio = annotations.get("io.kubernetes.cri-o.Labels");
    let mut labels: Labels =
        of_crio.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    for (label, of_containerd) in KUBERNETES {
        let value = annotations.get(label).or(annotations.get(of_containerd));
        labels.extend(value.map(|value| (label.to_owned(), value.clone())));
    }
    labels.contains_key(POD).then_some(labels)
}

/// `namespace/pod/container`, or `namespace/pod` for the container that only holds the pod together.
fn pod_name(labels: &Labels) -> Option<String> {
    let pod = format!("{}/{}", labels.get(NAMESPACE)?, labels.get(POD)?);
    let container = labels.get(CONTAINER).filter(|name| *name != "POD");
    Some(container.map_or(pod.clone(), |container| format!("{pod}/{container}")))
}

fn docker(id: &str, spec: &Spec) -> Option<Known> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Stored {
        name: String,
        /// The image's id.
        #[serde(default)]
        image: String,
        #[serde(default)]
        driver: String,
        config: Config,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Config {
        image: Option<String>,
        labels: Option<Labels>,
    }
    // Docker mounts DATA-ROOT/containers/ID/hostname and the like, which shows where its data is.
    let sources = spec.mounts.iter().flatten().filter_map(|mount| mount.source.as_deref());
    let folders =
        sources.filter_map(|it| it.parent()?.parent()).filter(|it| it.ends_with("containers"));
    let (folder, stored) = folders
        .chain([Path::new("/var/lib/docker/containers")])
        .find_map(|folder| Some((folder, read_json(&folder.join(id).join("config.v2.json"))?)))?;
    let Stored { name, image: image_id, driver, config } = stored;
    let digits = |id: &str| id.trim_start_matches("sha256:").to_owned();
    let is_id =
        config.image.as_deref().is_some_and(|it| digits(&image_id).starts_with(&digits(it)));
    let names = folder.with_file_name("image").join(driver).join("repositories.json");
    Some(Known {
        name: Some(name.trim_start_matches('/').to_owned()),
        image: is_id.then(|| docker_image_name(&names, &image_id)).flatten().or(config.image),
        labels: Some(config.labels.unwrap_or_default()),
    })
}

/// A name that Docker's list of repositories has for the image with this id.
fn docker_image_name(list: &Path, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Stored {
        repositories: BTreeMap<String, BTreeMap<String, String>>,
    }
    let mut names = read_json::<Stored>(list)?.repositories.into_values().flatten();
    names.find_map(|(name, its_id)| (its_id == id).then_some(name))
}

/// Its bundle is STORE/ID/userdata, beside the store's list of containers. Labels are only in
/// Podman's database, which is not read.
fn podman(id: &str, bundle: &Path) -> Option<Known> {
    #[derive(Deserialize)]
    struct Stored {
        id: String,
        names: Option<Vec<String>>,
        /// JSON, inside a string.
        metadata: Option<String>,
    }
    let store = bundle.ends_with("userdata").then_some(bundle)?.parent()?.parent()?;
    let lists = ["containers.json", "volatile-containers.json"].into_iter();
    let stored = lists
        .filter_map(|list| read_json::<Vec<Stored>>(&store.join(list)))
        .flatten()
        .find(|stored| stored.id == id)?;
    let metadata: serde_json::Value =
        stored.metadata.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    Some(Known {
        name: stored.names.and_then(|names| names.into_iter().next()),
        image: metadata["image-name"].as_str().map(String::from),
        labels: None,
    })
}

#[cfg(test)]
mod tests {
    use observatory_core::model::SandboxId;
    use serde_json::{Value, json};

    use super::*;

    /// The container `abc`, whose bundle is the folder of the first file. `@` is the root of all.
    fn describe(files: &[(&str, Value)]) -> Description {
        let root = tempfile::tempdir().unwrap();
        for (path, json) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            let text = json.to_string().replace('@', root.path().to_str().unwrap());
            std::fs::write(path, text).unwrap();
        }
        Description::of_container(&"abc".into(), root.path().join(files[0].0).parent())
    }

    fn name_and_image(description: &Description) -> [&str; 2] {
        [&description.name, &description.image].map(|it| it.as_deref().unwrap_or("none"))
    }

    #[test]
    fn docker_is_found_under_any_data_root_and_podman_in_either_list() {
        let spec = json!({"mounts": [{"source": "@/data/containers/other/hosts"}, {}]});
        let stored = json!({"Name": "/web", "Config": {"Image": "nginx:1", "Labels": {"a": "b"}}});
        let web =
            describe(&[("b/config.json", spec), ("data/containers/abc/config.v2.json", stored)]);
        assert_eq!((name_and_image(&web), &*web.labels["a"]), (["web", "nginx:1"], "b"));

        let metadata = json!({"image-name": "pg"}).to_string();
        let list = json!([{"id": "x"}, {"id": "abc", "names": ["db"], "metadata": metadata}]);
        for file in ["s/containers.json", "s/volatile-containers.json"] {
            let db = describe(&[("s/abc/userdata/config.json", json!({})), (file, list.clone())]);
            assert_eq!(name_and_image(&db), ["db", "pg"]);
        }
    }

    #[test]
    fn a_pod_has_one_name_under_containerd_and_crio() {
        let containerd = json!({
            "io.kubernetes.cri.sandbox-namespace": "ci", "io.kubernetes.cri.sandbox-name": "job",
            "io.kubernetes.cri.container-name": "build", "io.kubernetes.cri.image-name": "node:22",
        });
        let crio = json!({
            NAMESPACE: "ci", POD: "job", CONTAINER: "build", "a/last-applied": "secret",
            "io.kubernetes.cri-o.ImageName": "node:22",
        });
        for annotations in [containerd, crio] {
            let found = describe(&[("b/config.json", json!({"annotations": annotations}))]);
            assert_eq!(name_and_image(&found), ["ci/job/build", "node:22"]);
            assert_eq!(Vec::from_iter(found.labels.values()), [&"build", &"job", &"ci"]);
        }
    }

    #[test]
    fn a_hostile_bundle_is_bounded_and_leaves_the_id_as_the_name() {
        let many = Labels::from_iter((0..999).map(|n| (format!("k{n}"), "\x1b".repeat(999))));
        let found = describe(&[("b/config.json", json!({"annotations": many}))]);
        assert_eq!(name_and_image(&found), ["abc", "none"]);
        let mut sandbox = Sandbox::inferred(SandboxId::OUTSIDE, "runc".into(), None);
        found
            .apply_to(&mut sandbox, &Privacy { labels: vec!["k998".into()], ..Privacy::default() });
        assert_eq!(Vec::from_iter(sandbox.labels.keys()), [&"k998"]);
        assert!(sandbox.labels.values().all(|it| it.len() < 1100 && !it.contains('\x1b')));

        let folder = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&folder.path().join("config.json"), nix::sys::stat::Mode::S_IRWXU)
            .unwrap();
        let found = Description::of_container(&"abc".into(), Some(folder.path()));
        assert_eq!(name_and_image(&found), ["abc", "none"]);
    }
}
