# Hugging Face: models and data sets
#
# The hosts were not tried live. They come from:
# huggingface/hub-docs at 242f4a1eeb86, docs/hub/models-downloading.md
# Anyone can own a repository there, so a sandbox can push data to a stranger's.
allow:
  - .huggingface.co
  - .hf.co                      # the short name, and downloads from hosts that vary by region
