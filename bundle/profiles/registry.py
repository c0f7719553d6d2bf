"""The released profiles: those that evibag reads, and the two that it writes."""

from evibag.bundle import paths
from evibag.bundle.profiles.profile import PACKAGING, Profile

BUNDLE_V1 = Profile("evibag.bundle/v1", "bundle_v1", classes=(), class_key="origin", names_every_referrer=False)
BUNDLE_V2 = Profile("evibag.bundle/v2", "bundle_v2")
STUDY_V1 = Profile("evibag.study/v1", "study_v1", (*PACKAGING, "run-row"), bag=paths.STUDY_BAG)

READ = {profile.name: profile for profile in (BUNDLE_V1, BUNDLE_V2, STUDY_V1)}
WRITTEN, WRITTEN_STUDY = BUNDLE_V2, STUDY_V1

RULES = 2
"""The revision of evibag's own rules. It rises whenever the same evidence could give other bytes."""
