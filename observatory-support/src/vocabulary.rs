//! Gives the values of an enum their names.

/// Declares an enum that has one spelling in JSON, in text and on the command line.
#[macro_export]
macro_rules! vocabulary {
    ($(#[$meta:meta])* $vis:vis $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(schemars::JsonSchema, serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[strum(ascii_case_insensitive)]
        $vis enum $name {
            $(#[allow(missing_docs)] $(#[$doc])* #[serde(rename = $word)] #[strum(serialize = $word)] $variant,)*
        }
    };
}
