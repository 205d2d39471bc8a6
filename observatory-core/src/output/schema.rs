//! The JSON Schemas of what this crate writes, made from the types that write it.

use schemars::{Schema, generate::SchemaSettings};

use super::{comparison::ComparisonJson, exposure::data::ExposureJson, report::ShowJson};
use crate::files::Record;

/// The schema of each JSON output, by the name of its file in docs/schemas.
pub fn schemas() -> Vec<(&'static str, Schema)> {
    let generator = || SchemaSettings::draft2020_12().for_serialize().into_generator();
    vec![
        ("recording", generator().into_root_schema_for::<Record>()),
        ("show", generator().into_root_schema_for::<ShowJson>()),
        ("comparison", generator().into_root_schema_for::<ComparisonJson>()),
        ("exposure", generator().into_root_schema_for::<ExposureJson>()),
        #[cfg(feature = "cves")]
        ("cves", generator().into_root_schema_for::<super::cves::CvesJson>()),
    ]
}
