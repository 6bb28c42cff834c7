# GitHub's container registry
#
# The hosts were not tried live. They come from:
# github/docs at 02ac71cd67f1, data/reusables/actions/runner-essential-communications.md
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - ghcr.io
  - pkg-containers.githubusercontent.com    # layers
