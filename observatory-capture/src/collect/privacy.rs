//! What a run keeps of the text that may hold secrets: arguments and labels.

/// The labels that only name a workload.
const NAMING_LABELS: [&str; 7] = [
    "io.kubernetes.pod.namespace",
    "io.kubernetes.pod.name",
    "io.kubernetes.container.name",
    "app.kubernetes.io/name",
    "com.docker.compose.project",
    "com.docker.compose.service",
    "com.docker.swarm.service.name",
];

/// The default keeps nothing that is likely to be a secret.
#[derive(Clone, Debug, Default)]
pub struct Privacy {
    pub keep_arguments: bool,
    /// The keys of the labels to keep, beside those that name a workload.
    pub labels: Vec<String>,
}

impl Privacy {
    pub(crate) fn keeps_label(&self, key: &str) -> bool {
        NAMING_LABELS.contains(&key) || self.labels.iter().any(|asked| asked == key)
    }

    /// The part to keep of a command line whose words end in NULs.
    pub(crate) fn of_command_line<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        // A program that has set its own title has its arguments in its first word, after a space.
        let ends_program = |byte: &u8| !self.keep_arguments && matches!(byte, 0 | b' ');
        line.split(ends_program).next().unwrap_or_default()
    }
}
