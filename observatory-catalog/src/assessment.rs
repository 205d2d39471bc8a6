//! What the catalog says of one engine and version, as they stood on a day.

use std::collections::BTreeMap;

use observatory_support::{Text, vocabulary};
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantArray;

use crate::{
    Advisory, Day, Engine, Excluded, Fuzzing, Impact, Isolation, Pin, Product, Version,
    error::{CatalogError, Result},
};

/// How far back the history of advisories reaches.
pub const HISTORY_MONTHS: i8 = 24;

vocabulary! {
    /// Where the version that is judged came from.
    pub Origin {
        Installed = "installed",
        Given = "given",
        Pinned = "pinned",
        /// The product takes each release as it comes.
        Latest = "latest",
    }
}

/// The version to judge.
#[derive(Clone, Debug)]
pub struct Subject {
    version: Version,
    origin: Origin,
    /// All that the engine said of itself; a distribution's patch level may be on a later line.
    build: String,
}

impl Subject {
    pub fn parse(text: &str, origin: Origin, engine: &Engine) -> Result<Self> {
        let version = Version::parse(text, engine.versions)?;
        // `crun version 1.8` and `Docker version 24.0.7` say nothing of runc.
        let first = text.split_whitespace().next().unwrap_or_default().to_lowercase();
        let mut names = engine
            .aliases
            .iter()
            .chain([&engine.name])
            .map(Text::as_str)
            .chain(["version", "release"]);
        if Version::parse(&first, engine.versions).is_err()
            && !names.any(|name| first.contains(name))
        {
            return Err(CatalogError::OtherProgram {
                program: first.into(),
                engine: engine.name.clone(),
            });
        }
        Ok(Self { version, origin, build: text.into() })
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Assessment {
    pub engine: Text,
    pub isolation: Isolation,
    pub as_of: Day,
    pub version: Option<Version>,
    pub version_from: Option<Origin>,
    /// With no advisories and no fuzzer, nobody is known to have looked.
    pub unmeasured: bool,
    /// The catalog may lack advisories from before this day.
    pub covered_from: Day,
    /// Whether the version is from before that day, so that more may be open in it.
    pub predates_catalog: bool,
    /// Those published by `as_of`, newest first.
    pub advisories: Vec<AdvisoryStatus>,
    pub history: History,
    pub upstream: Upstream,
    /// `None` without a version.
    pub downstream: Option<Downstream>,
    pub pin: Option<PinAge>,
    pub fuzzing: Fuzzing,
    pub excluded: Vec<Excluded>,
    pub notes: Vec<Text>,
}

/// An advisory, and where the judged version stands against it.
#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct AdvisoryStatus {
    #[serde(flatten)]
    pub advisory: Advisory,
    /// By upstream's ranges. `None` without a version, or where an imported record does not say.
    pub affected: Option<bool>,
    /// Affected only because no source says where the fault began.
    pub presumed: bool,
    /// The distribution's build is known to hold the fix.
    pub backported: bool,
    /// Affected, and not backported.
    pub open: bool,
    pub open_days: Option<i64>,
    /// The nearest later release with the fix, if it was out by then.
    pub fix: Option<Version>,
    /// From disclosure to the first fixing release: negative if the fix came first.
    pub lag_days: Option<i64>,
    pub in_history: bool,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct History {
    pub since: Day,
    pub total: usize,
    pub by_class: BTreeMap<Impact, usize>,
    pub found_by_fuzzer: usize,
}

/// The lags of the advisories in the history.
#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Upstream {
    /// The upper of the two, if two are in the middle.
    pub median_lag_days: Option<i64>,
    pub fixed_first: usize,
    pub coordinated: usize,
    pub fixed_later: usize,
    pub unknown: usize,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Downstream {
    pub released: Option<Day>,
    pub age_days: Option<i64>,
    /// Final releases with a higher version.
    pub releases_behind: usize,
    /// The list of releases has holes in that stretch, so there may be more.
    pub behind_at_least: bool,
    pub latest: Option<Version>,
    pub open: usize,
    /// Advisories that do not say whether this version is affected.
    pub unknown: usize,
    pub longest_open_days: Option<i64>,
    /// The build may hold fixes that its number hides.
    pub modified_build: bool,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct PinAge {
    #[serde(flatten)]
    pub pin: Pin,
    pub age_days: i64,
}

impl Assessment {
    pub fn new(engine: &Engine, subject: Option<&Subject>, as_of: Day) -> Self {
        let since = as_of.months_earlier(HISTORY_MONTHS);
        let published =
            engine.advisories.iter().filter(|advisory| advisory.published <= Some(as_of));
        let mut advisories: Vec<_> = published
            .map(|advisory| AdvisoryStatus::new(advisory, engine, subject, since, as_of))
            .collect();
        advisories.sort_by_key(|status| std::cmp::Reverse(status.advisory.published));
        let recent: Vec<_> = advisories.iter().filter(|status| status.in_history).collect();
        let downstream =
            subject.map(|subject| Downstream::new(engine, &subject.version, &advisories, as_of));
        let cautions =
            subject.into_iter().flat_map(|subject| cautions(engine, &subject.version, as_of));
        let covered_from = engine.covered_from.unwrap_or(engine.releases.complete_from);
        let covered = engine.releases.list.iter().filter(|it| it.date >= Some(covered_from));
        let oldest_covered = covered.map(|release| &release.version).min();
        Self {
            covered_from,
            predates_catalog: subject.is_some_and(|it| Some(&it.version) < oldest_covered),
            engine: engine.name.clone(),
            isolation: engine.isolation,
            as_of,
            version: subject.map(|subject| subject.version.clone()),
            version_from: subject.map(|subject| subject.origin),
            unmeasured: advisories.is_empty() && engine.fuzzing.continuous.is_none(),
            history: History::new(&recent, since),
            upstream: Upstream::new(&recent),
            notes: engine.note.iter().cloned().chain(cautions).collect(),
            downstream,
            advisories,
            pin: None,
            fuzzing: engine.fuzzing.clone(),
            excluded: engine.excluded.clone(),
        }
    }

    /// Judges what the product pinned on that day, whatever is installed.
    pub fn of_product(product: &Product, engine: &Engine, as_of: Day) -> Result<Self> {
        product.check_pins(engine)?;
        let pin = product.pin_on(as_of);
        let (version, origin) = match &pin {
            None if product.follows_latest => (engine.releases.out_on(as_of).max(), Origin::Latest),
            pin => (pin.as_ref().and_then(|pin| pin.version.as_ref()), Origin::Pinned),
        };
        let subject = version.map(|version| Subject {
            version: version.clone(),
            origin,
            build: version.to_string(),
        });
        let mut assessment = Self::new(engine, subject.as_ref(), as_of);
        if subject.is_none() {
            let note =
                format!("No version of {} is known for {} on {as_of}.", engine.name, product.name);
            assessment.notes.push(note.into());
        }
        assessment.pin = pin.map(|pin| PinAge { age_days: as_of.days_since(pin.since), pin });
        Ok(assessment)
    }

    pub fn open(&self) -> impl Iterator<Item = &AdvisoryStatus> + Clone {
        self.advisories.iter().filter(|status| status.open)
    }
}

impl AdvisoryStatus {
    fn new(
        advisory: &Advisory,
        engine: &Engine,
        subject: Option<&Subject>,
        since: Day,
        as_of: Day,
    ) -> Self {
        let affected = subject.filter(|subject| advisory.affects(&subject.version));
        let backported = affected.is_some_and(|subject| {
            advisory.backports.iter().any(|backport| subject.build.contains(&*backport.build))
        });
        let open = affected.is_some() && !backported;
        let dated = advisory.fixed.iter().map(|fix| (fix, engine.releases.date_of(fix)));
        let out = dated.filter(|(_, date)| *date <= Some(as_of));
        let later = |fix: &&Version| affected.is_some_and(|subject| **fix > subject.version);
        let first_fix = out.clone().filter_map(|(_, date)| date).min();
        Self {
            affected: subject.and_then(|subject| advisory.verdict(&subject.version)),
            presumed: affected
                .is_some_and(|subject| Some(&subject.version) < advisory.presumed_before.as_ref()),
            backported,
            open,
            open_days: advisory.published.filter(|_| open).map(|day| as_of.days_since(day)),
            fix: out.map(|(fix, _)| fix).filter(later).min().cloned(),
            lag_days: first_fix
                .zip(advisory.published)
                .map(|(fix, published)| fix.days_since(published)),
            in_history: match advisory.published {
                Some(day) => day > since,
                None => advisory.year().is_none_or(|year| year >= since.year()),
            },
            advisory: advisory.clone(),
        }
    }
}

impl History {
    fn new(recent: &[&AdvisoryStatus], since: Day) -> Self {
        let count = |class| recent.iter().filter(|status| status.advisory.class == class).count();
        Self {
            since,
            total: recent.len(),
            by_class: Impact::VARIANTS.iter().map(|&class| (class, count(class))).collect(),
            found_by_fuzzer: recent.iter().filter(|status| status.advisory.found_by_fuzzer).count(),
        }
    }
}

impl Upstream {
    fn new(recent: &[&AdvisoryStatus]) -> Self {
        let mut lags: Vec<i64> = recent.iter().filter_map(|status| status.lag_days).collect();
        lags.sort_unstable();
        let with_sign = |sign| lags.iter().filter(|lag| lag.signum() == sign).count();
        Self {
            median_lag_days: lags.get(lags.len() / 2).copied(),
            fixed_first: with_sign(-1),
            coordinated: with_sign(0),
            fixed_later: with_sign(1),
            unknown: recent.len() - lags.len(),
        }
    }
}

impl Downstream {
    fn new(engine: &Engine, version: &Version, advisories: &[AdvisoryStatus], as_of: Day) -> Self {
        let releases = &engine.releases;
        let released = releases.date_of(version);
        let latest = releases.out_on(as_of).max();
        let releases_behind = releases.out_on(as_of).filter(|other| *other > version).count();
        let predates_list =
            released.is_none_or(|day| day < releases.complete_from) && releases_behind > 0;
        Self {
            released,
            age_days: released.map(|day| as_of.days_since(day)),
            releases_behind,
            behind_at_least: as_of > releases.complete_to || predates_list,
            latest: latest.cloned(),
            open: advisories.iter().filter(|status| status.open).count(),
            unknown: advisories.iter().filter(|status| status.affected.is_none()).count(),
            longest_open_days: advisories.iter().filter_map(|status| status.open_days).max(),
            modified_build: version.is_modified(),
        }
    }
}

/// What a reader must know before trusting the figures for this version.
fn cautions(engine: &Engine, version: &Version, as_of: Day) -> impl Iterator<Item = Text> {
    let listed = engine.releases.list.iter().find(|release| release.version == *version);
    let listing = match listed {
        None => Some("is not among the catalog's releases, so its age is unknown"),
        Some(release) if release.date > Some(as_of) => Some("had not been released on that day"),
        Some(release) if release.second_hand => Some("is known only from third-party reports"),
        Some(_) => None,
    };
    let build = version.is_modified().then_some(
        "is not a plain upstream release, and may hold backported fixes: \"open\" means affected \
         upstream. Ask its maker's tracker, such as security-tracker.debian.org or ubuntu.com/security",
    );
    listing.into_iter().chain(build).map(move |caution| format!("{version} {caution}.").into())
}
