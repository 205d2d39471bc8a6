//! How a syscall's arguments are packed into the one word that is its detail.

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DetailField {
    pub mask: u32,
    /// Larger values read as this one.
    pub limit: u32,
    /// 0, 1 or 2.
    pub arg: u16,
    pub shift: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DetailSpec {
    /// A field with an empty mask is unused, as are all that follow it.
    pub fields: [DetailField; 3],
    /// Nonzero if the first argument points at the value to use in its place.
    pub indirect: u32,
}

impl DetailSpec {
    pub const NONE: Self =
        Self { fields: [DetailField { mask: 0, limit: 0, arg: 0, shift: 0 }; 3], indirect: 0 };

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.fields[0].mask == 0
    }

    #[inline(always)]
    pub fn pack(&self, [first, second, third]: [u64; 3]) -> u64 {
        let part = |field: &DetailField| {
            let arg = match field.arg {
                0 => first,
                1 => second,
                _ => third,
            };
            (arg & u64::from(field.mask)).min(u64::from(field.limit)) << (field.shift & 63)
        };
        let [a, b, c] = &self.fields;
        if b.mask == 0 { part(a) } else { part(a) | part(b) | part(c) }
    }
}
