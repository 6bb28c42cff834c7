# Maven and Gradle: Maven Central and Gradle's plugins
#
# The hosts were not tried live. They are in GitHub's list for coding agents:
# github/docs at 02ac71cd67f1, content/copilot/reference/copilot-allowlist-reference.md
allow:
  - repo.maven.apache.org         # Maven Central
  - repo1.maven.org               # its older name
  - plugins.gradle.org
  - plugins-artifacts.gradle.org  # downloads of plugins
  - services.gradle.org           # the wrapper; its downloads redirect to the github preset's hosts
