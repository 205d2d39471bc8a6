//! Reads a profile in any of its forms. A runtime ignores what it does not understand, and so
//! allows what a misspelt rule was meant to refuse; here every such thing is an error.

use std::path::Path;

use observatory_support::{files::input, phrase::nearest};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use strum::VariantArray;

use super::types::{Profile, Rule};
use crate::model::{
    Abi, Host, Text,
    names::{self, MAX_ERRNO},
};

const MAX_BYTES: u64 = 1 << 20;
/// The YAML scanner takes quadratic time over nested brackets.
const MAX_YAML_BRACKETS: usize = 5000;

const KEYS: &str = "defaultAction defaultErrnoRet defaultErrno architectures archMap flags \
    listenerPath listenerMetadata syscalls architecture subArchitectures names name action errnoRet \
    errno args comment includes excludes index op value valueTwo caps arches minKernel";

/// Stock profiles name these for every architecture, though neither x86 nor Arm has them so named.
const CALLS_OF_OTHER_ARCHITECTURES: &str =
    "swapcontext sync_file_range2 syscall timerfd riscv_ s390_";

/// A file is no profile. The message says where and why.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(Text);

impl Profile {
    /// Takes the `linux.seccomp` object of the OCI specification, alone or in a whole config.json;
    /// Docker's and Podman's profiles; and a Kubernetes `SeccompProfile`, in YAML or JSON.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let text = input::read_text(path, MAX_BYTES)
            .map_err(|error| ReadError(format!("{error:#}").into()))?;
        Self::parse(&text, &input::name(path))
    }

    /// An error starts with `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self, ReadError> {
        parse(text).map_err(|problem| ReadError(format!("{origin}: {problem}").into()))
    }

    /// The names that are no syscall, as far as we know. A runtime skips them without a word.
    pub fn unknown_syscalls(&self) -> Vec<&str> {
        let is_foreign = |name: &str| {
            let mut known = CALLS_OF_OTHER_ARCHITECTURES.split_whitespace();
            known.any(|it| name == it || it.ends_with('_') && name.starts_with(it))
        };
        let is_known = |name: &str| {
            Abi::VARIANTS.iter().any(|&abi| abi.syscalls().any(|(_, known)| known == name))
        };
        let named = self.syscalls.iter().flat_map(|rule| &rule.names).map(String::as_str);
        named.filter(|name| !is_known(name) && !is_foreign(name)).collect()
    }
}

fn parse(text: &str) -> Result<Profile, String> {
    let mut object = seccomp_object(document(text)?)?;
    if !object.keys().any(|key| key.eq_ignore_ascii_case("defaultAction")) {
        return Err("this is not a seccomp profile: it has no `defaultAction`".into());
    }
    // Only a rule's comment is kept.
    object.remove("comment");
    object = tidy_keys(object)?;
    let rules = match object.remove("syscalls") {
        None => Vec::new(),
        Some(Value::Array(rules)) => rules,
        Some(_) => return Err("`syscalls` must be a list of rules".into()),
    };
    let mut profile = typed::<Profile>(Value::Object(object))?;
    // To libseccomp it is the machine's own, which every profile has anyway.
    profile.architectures.retain(|name| name != "SCMP_ARCH_NATIVE");
    if !profile.architectures.is_empty() && !profile.arch_map.is_empty() {
        return Err("it has both `architectures` and `archMap`; keep one".into());
    }
    profile.default_errno_ret = errno(profile.default_errno.take(), profile.default_errno_ret)?;
    for (index, value) in rules.into_iter().enumerate() {
        let rule = rule(value).map_err(|problem| format!("rule {}: {problem}", index + 1))?;
        profile.syscalls.push(rule);
    }
    Ok(profile)
}

fn document(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('{') {
        let document = serde_json::from_str(text);
        return only_profile(vec![document.map_err(|error| format!("this is not JSON: {error}"))?]);
    }
    if text.matches(['[', '{']).count() > MAX_YAML_BRACKETS {
        return Err(format!("it has more than the limit of {MAX_YAML_BRACKETS} brackets for YAML"));
    }
    let mut documents = Vec::new();
    for document in serde_norway::Deserializer::from_str(text) {
        let value = Value::deserialize(document);
        documents.push(value.map_err(|error| format!("this is neither JSON nor YAML: {error}"))?);
    }
    only_profile(documents)
}

fn only_profile(documents: Vec<Value>) -> Result<Value, String> {
    // `kubectl get` wraps what it finds in a list.
    let unwrap = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    let mut documents = Vec::from_iter(documents.into_iter().flat_map(unwrap));
    // A manifest may also hold the pod that uses the profile.
    if documents.len() > 1 {
        documents.retain(|document| document["kind"] == "SeccompProfile");
    }
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        many => Err(format!("it holds {many} profiles; put the one to use in a file of its own")),
    }
}

/// Takes the profile out of the config.json or the Kubernetes object that holds it.
fn seccomp_object(mut document: Value) -> Result<Map<String, Value>, String> {
    let object = |value: Value| match value {
        Value::Object(object) => object,
        _ => Map::new(),
    };
    match document["kind"].as_str() {
        Some(kind) if kind.eq_ignore_ascii_case("SeccompProfile") => {
            let mut spec = object(document["spec"].take());
            if let Some(Value::String(base)) = spec.remove("baseProfileName")
                && !base.is_empty()
            {
                return Err(format!(
                    "it builds on the profile `{base}`, which only the cluster has; use the JSON \
                     file that the operator wrote on a node"
                ));
            }
            // It tells the operator not to install the profile, and changes no rule.
            spec.remove("disabled");
            Ok(spec)
        }
        Some(kind) => Err(format!("this is a Kubernetes {kind}, not a SeccompProfile")),
        None => match document.pointer_mut("/linux/seccomp") {
            Some(seccomp) => Ok(object(seccomp.take())),
            None => Ok(object(document)),
        },
    }
}

/// JSON has no comments, so people keep their notes under keys like these, which engines ignore.
fn is_note(key: &str) -> bool {
    let word = key.trim_start_matches(['_', '$']).to_ascii_lowercase();
    key.starts_with(['#', '/'])
        || key != "comment"
            && ["comment", "description", "note", "schema"].iter().any(|it| word.starts_with(it))
}

/// Spells keys and words in their usual letter case, and drops the nulls that Go writes.
fn tidy_keys(object: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let mut tidied = Map::new();
    for (key, value) in object.into_iter().filter(|(key, _)| !is_note(key)) {
        let Some(known) = KEYS.split_whitespace().find(|it| it.eq_ignore_ascii_case(&key)) else {
            let hint = nearest(&key, KEYS.split_whitespace())
                .map_or("remove it".to_owned(), |near| format!("try `{near}`"));
            return Err(format!("a profile has no key `{key}`; {hint}"));
        };
        if !value.is_null() && tidied.insert(known.to_owned(), tidy(known, value)?).is_some() {
            return Err(format!("the key `{known}` is there twice; keep one"));
        }
    }
    Ok(tidied)
}

fn tidy(key: &str, value: Value) -> Result<Value, String> {
    Ok(match (key, value) {
        (_, Value::Object(object)) => tidy_keys(object)?.into(),
        (_, Value::Array(items)) => {
            items.into_iter().map(|item| tidy(key, item)).collect::<Result<_, _>>()?
        }
        ("comment" | "listenerPath" | "listenerMetadata", text) => text,
        ("name" | "names" | "arches", Value::String(word)) => word.trim().to_lowercase().into(),
        (_, Value::String(word)) => word.trim().to_uppercase().into(),
        (_, other) => other,
    })
}

/// An error names the key whose value is wrong.
fn typed<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.inner().to_string() {
        problem if error.path().iter().next().is_none() => problem,
        problem => format!("`{}`: {problem}", error.path()),
    })
}

fn rule(value: Value) -> Result<Rule, String> {
    let mut rule = typed::<Rule>(value)?;
    match rule.name.take().filter(|name| !name.is_empty()) {
        Some(name) if rule.names.is_empty() => rule.names.push(name),
        Some(_) => return Err("it has both `name` and `names`; keep one".into()),
        None => {}
    }
    rule.errno_ret = errno(rule.errno.take(), rule.errno_ret)?;
    if let Some(argument) = rule.args.iter().find(|argument| argument.index > 5) {
        return Err(format!("there is no argument {}; `index` goes from 0 to 5", argument.index));
    }
    for condition in rule.includes.iter().chain(&rule.excludes) {
        let is_unknown = |name: &&String| names::capabilities().all(|known| known != *name);
        if let Some(name) = condition.caps.iter().find(is_unknown) {
            return Err(format!("there is no capability `{name}`; write one as CAP_SYS_ADMIN"));
        }
        let version = condition.min_kernel.as_deref().filter(|version| !version.is_empty());
        if let Some(version) = version.filter(|version| Host::kernel_version(version).is_none()) {
            return Err(format!("`minKernel` is `{version}`; write it as \"4.8\""));
        }
    }
    Ok(rule)
}

/// As in Podman, the name wins over the number.
fn errno(name: Option<String>, number: Option<u16>) -> Result<Option<u16>, String> {
    let named = name.filter(|name| !name.is_empty()).map(|name| {
        let known = || (1..=u16::from(u8::MAX)).find(|&errno| names::errno(errno) == name.as_str());
        name.parse().ok().or_else(known).ok_or_else(|| format!("there is no errno `{name}`"))
    });
    match named.transpose()?.or(number) {
        Some(errno) if errno > MAX_ERRNO => Err(format!("errno {errno} is above {MAX_ERRNO}")),
        errno => Ok(errno),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_reads_the_same() {
        let oci = r#"{"defaultAction": "SCMP_ACT_ALLOW",
            "syscalls": [{"names": ["keyctl"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38}]}"#;
        let others = [
            oci.replace("{", r#"{"_comment": "ours", "//": 1, "#),
            oci.replacen("{", r#"{"comment": "ours", "architectures": ["SCMP_ARCH_NATIVE"], "#, 1),
            format!(
                r#"{{"kind": "List", "items": [{{"kind": "SeccompProfile", "spec": {oci}}}]}}"#
            ),
            format!(r#"{{"ociVersion": "1.0.2", "linux": {{"seccomp": {oci}}}}}"#),
            r#"{"DefaultAction": "scmp_act_allow", "syscalls": [{"name": "KEYCTL", "args": null,
                "action": "SCMP_ACT_ERRNO", "errno": "ENOSYS", "errnoRet": 1}]}"#
                .to_owned(),
            "kind: Pod\n---\nkind: SeccompProfile\nmetadata: {name: a}\nspec:\n  \
             defaultAction: SCMP_ACT_ALLOW\n  syscalls:\n  - action: SCMP_ACT_ERRNO\n    \
             errnoRet: 38\n    names: [keyctl]\n"
                .to_owned(),
        ];
        for text in others {
            assert_eq!(parse(&text), parse(oci), "{text}");
        }
        assert_eq!(parse(oci).unwrap().syscalls, [Rule::errno(["keyctl"], 38)]);
    }

    #[test]
    fn what_a_runtime_would_ignore_is_an_error() {
        let with_rule = |keys: &str| {
            format!(
                r#"{{"defaultAction": "SCMP_ACT_ALLOW",
                    "syscalls": [{{"names": ["bpf"], "action": "SCMP_ACT_KILL", {keys}}}]}}"#
            )
        };
        let cases = [
            (with_rule(r#""exclude": {}"#), "no key `exclude`; try `excludes`"),
            (with_rule(r#""caps": []"#), "unknown field `caps`"),
            (with_rule(r#""errnoRet": "N/A""#), "rule 1: `errnoRet`: invalid type"),
            (with_rule(r#""name": "bpf""#), "both `name` and `names`"),
            (with_rule(r#""errno": "ENOPE""#), "no errno `ENOPE`"),
            (with_rule(r#""includes": {"caps": ["ADMIN"]}"#), "no capability `ADMIN`"),
            (with_rule(r#""includes": {"minKernel": "new"}"#), "`minKernel`"),
            (with_rule(r#""args": [{"index": 6, "op": "SCMP_CMP_EQ"}]"#), "no argument 6"),
            ("kind: SeccompProfile\nspec: {baseProfileName: runc}".into(), "only the cluster"),
            ("kind: Pod".into(), "not a SeccompProfile"),
            ("[".repeat(100_000), "limit"),
            (String::new(), "no `defaultAction`"),
        ];
        for (text, expected) in cases {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_misspelt_syscall_is_noticed() {
        let rule = Rule::errno(["ptrace", "ptarce", "mmap2", "riscv_hwprobe"], 1);
        assert_eq!(Profile::allow_list([], vec![rule]).unknown_syscalls(), ["ptarce"]);
    }
}
