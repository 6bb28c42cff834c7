# Maven and Gradle: Maven Central and Gradle's plugins
#
# The hosts come from vendors' docs, as of December 2026, and were not tried live.
allow:
  - repo.maven.apache.org         # Maven Central
  - repo1.maven.org               # its older name
  - plugins.gradle.org
  - plugins-artifacts.gradle.org  # downloads of plugins
  - services.gradle.org           # the wrapper; its downloads redirect to the github preset's hosts
