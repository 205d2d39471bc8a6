//! A calendar day, which has one spelling.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use observatory_support::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

/// A day in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize)]
#[serde(transparent)]
pub struct Day(Date);

impl Day {
    pub fn today() -> Self {
        Timestamp::now().into()
    }

    /// Negative if `earlier` is in fact later.
    pub fn days_since(self, earlier: Self) -> i64 {
        self.0.duration_since(earlier.0).as_hours() / 24
    }

    pub fn year(self) -> i16 {
        self.0.year()
    }

    pub fn months_earlier(self, months: i8) -> Self {
        Self(self.0.saturating_sub(months.months()))
    }
}

impl From<Timestamp> for Day {
    fn from(time: Timestamp) -> Self {
        Self(TimeZone::UTC.to_datetime(time).date())
    }
}

impl FromStr for Day {
    type Err = String;

    /// Only year-month-day: `05/06/2026` is a different day on each side of the Atlantic.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let date = Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.find('-') == Some(4));
        date.map(Self).ok_or_else(|| {
            format!("`{}` is not a date; write it as YYYY-MM-DD, like 2026-05-21", Text::from(text))
        })
    }
}

impl<'de> Deserialize<'de> for Day {
    /// Takes a string, or TOML's own unquoted date.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_year_month_day_is_a_date() {
        assert_eq!(" 2026-5-21 ".parse::<Day>().unwrap().to_string(), "2026-05-21");
        for text in ["05/06/2026", "21-05-26", "21-05-2026", "2026-02-30", "May 21", ""] {
            assert!(text.parse::<Day>().is_err(), "{text}");
        }
    }

    #[test]
    fn toml_may_quote_a_date_or_not() {
        let days: std::collections::BTreeMap<String, Day> =
            toml::from_str("a = 2026-05-21\nb = '2026-05-21'").unwrap();
        assert_eq!(days["a"], days["b"]);
    }
}
