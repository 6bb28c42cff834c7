# Go modules: the module proxy and the checksum database
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - proxy.golang.org
  - sum.golang.org
  # The proxy redirects some large modules to this host. Anyone can have a bucket there, so it
  # would be a way out for data. Allow it in your own policy if a module needs it.
  # - storage.googleapis.com
