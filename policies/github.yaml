# GitHub: git over HTTPS and SSH, the API, archives and releases
#
# The hosts were not tried live. They come from:
# github/docs at 02ac71cd67f1, data/reusables/actions/runner-essential-communications.md
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - github.com
  - github.com:22
  - api.github.com
  - codeload.github.com                   # archives
  - raw.githubusercontent.com             # single files
  - objects.githubusercontent.com         # releases
  - release-assets.githubusercontent.com
  - lfs.github.com                        # Git LFS, with the two below
  - github-cloud.githubusercontent.com
  - github-cloud.s3.amazonaws.com
