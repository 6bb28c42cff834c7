# The upgrade from the last release.
