# pip, uv and Poetry: the Python Package Index
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - pypi.org                    # the index
  - files.pythonhosted.org      # downloads
