"""`evibag.bundle/v2`. Its schemas use patterns, so a new code, mapping or seal form changes no other bundle."""

from evibag.bundle.profiles.profile import Profile

BUNDLE_V2 = Profile("evibag.bundle/v2", "bundle_v2")
