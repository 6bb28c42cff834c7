# Hugging Face: models and data sets
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - .huggingface.co
  - "**.hf.co"                  # downloads, from hosts that vary by region
