# Cargo and rustup: crates.io and toolchains
#
# The hosts were not tried live. They are in GitHub's list for coding agents:
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
allow:
  - index.crates.io             # the sparse index
  - static.crates.io            # downloads
  - crates.io                   # the API: search, and publishing too
  - static.rust-lang.org        # toolchains
