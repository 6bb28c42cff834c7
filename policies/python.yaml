# pip, uv and Poetry: the Python Package Index
#
# The hosts were not tried live. They are in GitHub's list for coding agents:
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
allow:
  - pypi.org                    # the index
  - files.pythonhosted.org      # downloads
