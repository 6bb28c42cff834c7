allow:
  - github.com
  - github.com:22
  - {to: docs.example.com, http: read}
  - to: "*.example.com:8443"
    http: ["GET /api/**", "POST,PUT /api/issues/*/comments"]
deny:
  - {to: github.com, quiet: true, http: [git-push]}
