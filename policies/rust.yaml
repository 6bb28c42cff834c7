# Cargo and rustup: crates.io and toolchains
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - index.crates.io             # the sparse index
  - static.crates.io            # downloads
  - crates.io                   # the API: search, and publishing too
  - static.rust-lang.org        # toolchains
