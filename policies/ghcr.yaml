# GitHub's container registry
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - ghcr.io
  - pkg-containers.githubusercontent.com    # layers
