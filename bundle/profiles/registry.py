"""The profiles that are read, and those that are written."""

from evibag.bundle.profiles.bundle_v1 import BUNDLE_V1
from evibag.bundle.profiles.bundle_v2 import BUNDLE_V2
from evibag.bundle.profiles.study_v1 import STUDY_V1

READ = {profile.name: profile for profile in (BUNDLE_V1, BUNDLE_V2, STUDY_V1)}
WRITTEN, WRITTEN_STUDY = BUNDLE_V2, STUDY_V1

RULES = 2
"""The revision of evibag's own rules. It rises whenever the same evidence could give other bytes."""
