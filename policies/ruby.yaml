# gem and Bundler: RubyGems
#
# The hosts were not tried live. They are in GitHub's list for coding agents:
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
allow:
  - rubygems.org                # downloads and the API
  - index.rubygems.org          # the compact index
