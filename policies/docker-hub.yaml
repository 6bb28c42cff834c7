# Docker Hub: container images
#
# The hosts were not tried live. They come from:
# docker/docs at 00ba4d322d75, content/manuals/desktop/setup/allow-list.md
# docker/cli at 1eeb0cc3e12a, internal/registry/config.go
# The CloudFront host is in neither; other projects' allow lists have it.
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - registry-1.docker.io
  - auth.docker.io
  - index.docker.io                     # login and search
  - production.cloudflare.docker.com    # layers
  - production.cloudfront.docker.com
  # Layers for anonymous users and personal plans. The long label is Docker's own account.
  - docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com
