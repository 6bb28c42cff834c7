# GitHub: git over HTTPS and SSH, the API, archives and releases
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - github.com
  - github.com:22
  - api.github.com
  - codeload.github.com                   # archives
  - raw.githubusercontent.com             # single files
  - objects.githubusercontent.com         # releases and large files
  - release-assets.githubusercontent.com
