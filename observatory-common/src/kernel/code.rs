//! Codes that both sides of a map agree on.

/// Declares a set of codes. They are not an enum, since the other side may write any value.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident($int:ty) { $($(#[$doc:meta])* $code:ident = $value:literal,)* }) => {
        $(#[$meta])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$doc])* pub const $code: Self = Self($value);)*
        }
    };
}
pub(super) use codes;
