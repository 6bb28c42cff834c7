# Go modules: the module proxy and the checksum database
#
# The hosts were not tried live. They are in GitHub's list for coding agents:
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
allow:
  - proxy.golang.org
  - sum.golang.org
  # The proxy redirects some large modules to this host. Anyone can have a bucket there, so it
  # would be a way out for data. Allow it in your own policy if a module needs it.
  # - storage.googleapis.com
