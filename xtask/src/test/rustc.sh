#!/bin/sh
# Cargo's RUSTC_WRAPPER while it builds the tests. Unit tests compile their whole crate a second time,
# and never run in the lab, so they are left unoptimised. A cargo profile cannot tell them from the crate.
for argument; do
    [ "$argument" != --test ] || exec "$@" -C opt-level=0
done
exec "$@"
