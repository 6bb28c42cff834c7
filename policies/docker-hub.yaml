# Docker Hub: container images
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - registry-1.docker.io
  - auth.docker.io
  - production.cloudflare.docker.com    # layers
  - production.cloudfront.docker.com
