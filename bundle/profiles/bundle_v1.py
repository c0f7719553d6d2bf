"""`evibag.bundle/v1`, which evibag 1.0.0 wrote. It is read, and no longer written."""

from evibag.bundle.profiles.profile import Profile

BUNDLE_V1 = Profile("evibag.bundle/v1", "bundle_v1", classes=(), class_key="origin", names_every_referrer=False)
