# gem and Bundler: RubyGems
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - rubygems.org                # downloads and the API
  - index.rubygems.org          # the compact index
