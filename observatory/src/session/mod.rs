//! One run, from the first program loaded to the trailer.
