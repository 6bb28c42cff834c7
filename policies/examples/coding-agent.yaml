# A coding agent: its model, the code's home and the packages that it installs.
#
#   postern run -p coding-agent.yaml --name agent -- ./agent
use: [anthropic, github, python]
allow:
  - docs.python.org
deny:
  - github.com:22               # trims the preset: git goes over HTTPS alone
  - {to: telemetry.example.com, quiet: true}    # expected, so kept out of the summary
max_sent: 200MiB                # prompts are uploads, so leave room for them
