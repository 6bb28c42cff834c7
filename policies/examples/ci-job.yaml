# A CI job: it fetches code and modules, tests against a local database and uploads a result.
#
#   postern run -p ci-job.yaml --timeout 30m --fail-on-deny -- make test
use: [github, go]
allow:
  - localhost:5432              # a service that was started outside the sandbox
  - https://artifacts.example.com
max_sent: 500MiB
inbound: deny
