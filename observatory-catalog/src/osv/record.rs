//! The parts of an OSV record that we use (ossf.github.io/osv-schema), and their meaning.

use jiff::Timestamp;
use observatory_support::Text;
use serde::Deserialize;

use crate::{Advisory, Day, Engine, Range, Version, error::RecordError};

type Result<T> = std::result::Result<T, RecordError>;

const MAX_ALIASES: usize = 32;
const MAX_RANGES: usize = 1024;

/// Any other ecosystem is a distribution's, whose packages are patched without moving upstream's number.
const UPSTREAM_ECOSYSTEMS: [&str; 5] = ["", "Go", "crates.io", "GIT", "OSS-Fuzz"];

#[derive(Deserialize)]
pub struct Record {
    pub id: Text,
    aliases: Option<Vec<Text>>,
    published: Option<Timestamp>,
    modified: Option<Timestamp>,
    withdrawn: Option<Timestamp>,
    summary: Option<Text>,
    details: Option<String>,
    affected: Option<Vec<Affected>>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Affected {
    package: Option<Package>,
    ranges: Option<Vec<EventRange>>,
    versions: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    #[serde(default)]
    ecosystem: String,
}

#[derive(Deserialize)]
struct EventRange {
    #[serde(rename = "type")]
    kind: String,
    repo: Option<String>,
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(String),
    Fixed(String),
    LastAffected(String),
    Limit(String),
}

#[derive(Deserialize)]
struct Reference {
    url: Text,
}

/// Go's database writes the year 1 where it has no date.
fn real_day(time: Option<Timestamp>) -> Option<Day> {
    time.filter(|time| *time > Timestamp::UNIX_EPOCH).map(Day::from)
}

impl Record {
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_some()
    }

    pub fn modified(&self) -> Option<Day> {
        real_day(self.modified)
    }

    pub fn is_about(&self, engine: &Engine) -> bool {
        self.affected.iter().flatten().any(|affected| affected.is_about(engine))
    }

    pub fn to_advisory(&self, engine: &Engine) -> Result<Advisory> {
        let mut advisory = Advisory {
            id: self.id.clone(),
            aliases: self.aliases.clone().unwrap_or_default(),
            published: real_day(self.published),
            summary: self.summary.clone().unwrap_or_else(|| {
                self.details.iter().flat_map(|text| text.lines()).next().unwrap_or_default().into()
            }),
            sources: self.references.iter().flatten().take(1).map(|to| to.url.clone()).collect(),
            ..Advisory::default()
        };
        for affected in self.affected.iter().flatten().filter(|it| it.is_about(engine)) {
            affected.add_to(&mut advisory, engine)?;
        }
        if self.id.trim().is_empty() {
            Err(RecordError::NoId)
        } else if advisory.affected.is_empty() && advisory.undecided.is_empty() {
            Err(RecordError::NoVersions)
        } else if advisory.aliases.len() > MAX_ALIASES {
            Err(RecordError::TooManyAliases(MAX_ALIASES))
        } else if advisory.affected.len() > MAX_RANGES {
            Err(RecordError::TooManyRanges(MAX_RANGES))
        } else {
            Ok(advisory)
        }
    }
}

impl Affected {
    fn is_about(&self, engine: &Engine) -> bool {
        let is_ours = |name: &str| {
            let name =
                name.trim_start_matches("https://").trim_end_matches('/').trim_end_matches(".git");
            let own = engine.packages.iter().chain(&engine.aliases).chain([&engine.name]);
            own.into_iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        match &self.package {
            Some(Package { name, ecosystem }) => {
                UPSTREAM_ECOSYSTEMS.iter().any(|it| it.eq_ignore_ascii_case(ecosystem))
                    && is_ours(name)
            }
            None => self.ranges.iter().flatten().filter_map(|it| it.repo.as_deref()).any(is_ours),
        }
    }

    fn add_to(&self, advisory: &mut Advisory, engine: &Engine) -> Result<()> {
        // Commits have no order without the repository; such records also list their tags.
        for range in self.ranges.iter().flatten().filter(|range| range.kind != "GIT") {
            range.add_to(advisory, engine)?;
        }
        // The list may hold tags that are no releases.
        let listed = self.versions.iter().flatten().take(MAX_RANGES + 1);
        let listed =
            Vec::from_iter(listed.filter_map(|tag| Version::parse(tag, engine.versions).ok()));
        let ranges = self.ranges.as_deref().unwrap_or_default();
        let has_fix =
            |range: &EventRange| range.events.iter().any(|it| matches!(it, Event::Fixed(_)));
        // With no fix, the list only shows which tags existed when the record was written.
        if !ranges.is_empty()
            && ranges.iter().all(|range| range.kind == "GIT")
            && (listed.is_empty() || !ranges.iter().all(has_fix))
        {
            advisory
                .undecided
                .push(Range { from: listed.iter().min().cloned(), ..Range::default() });
        }
        for version in listed {
            if !advisory.affects(&version) {
                let version = Some(version);
                advisory.affected.push(Range {
                    from: version.clone(),
                    before: None,
                    through: version,
                });
            }
        }
        Ok(())
    }
}

impl EventRange {
    fn add_to(&self, advisory: &mut Advisory, engine: &Engine) -> Result<()> {
        let parse = |text: &str| Version::parse(text, engine.versions).map(Some);
        // Events may come in any order. At one version, a fix ends a range before the next opens.
        let mut events = Vec::new();
        for event in &self.events {
            events.push(match event {
                Event::Limit(text) if text == "*" => continue,
                Event::Fixed(text) | Event::Limit(text) => (parse(text)?, 0, event),
                Event::Introduced(text) if text == "0" => (None, 1, event),
                Event::Introduced(text) => (parse(text)?, 1, event),
                Event::LastAffected(text) => (parse(text)?, 2, event),
            });
        }
        events.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        let opens = |(_, _, event): &(_, _, &Event)| matches!(event, Event::Introduced(_));
        events.first().filter(|first| opens(first)).ok_or(RecordError::EndsEarly)?;
        let mut open: Option<Range> = None;
        for (version, _, event) in events {
            match event {
                Event::Introduced(_) => {
                    open.get_or_insert(Range { from: version, ..Range::default() });
                }
                Event::LastAffected(_) => {
                    advisory
                        .affected
                        .extend(open.take().map(|open| Range { through: version, ..open }));
                }
                Event::Fixed(_) | Event::Limit(_) => {
                    advisory
                        .fixed
                        .extend(version.clone().filter(|_| matches!(event, Event::Fixed(_))));
                    advisory
                        .affected
                        .extend(open.take().map(|open| Range { before: version, ..open }));
                }
            }
        }
        advisory.affected.extend(open);
        Ok(())
    }
}
