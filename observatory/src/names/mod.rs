//! Names for the kernel's numbers.
