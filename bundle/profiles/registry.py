"""The profiles that are read, and the one that is written."""

from evibag.bundle.profiles.bundle_v1 import BUNDLE_V1

WRITTEN = BUNDLE_V1
READ = {profile.name: profile for profile in (BUNDLE_V1,)}
