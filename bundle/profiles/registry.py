"""The released profiles: those that evibag reads, and the two that it writes."""

from evibag.bundle.profiles.bundle_v1 import BUNDLE_V1
from evibag.bundle.profiles.bundle_v2 import BUNDLE_V2
from evibag.bundle.profiles.study_v1 import STUDY_V1
from evibag.bundle.profiles.study_v2 import STUDY_V2

__all__ = ["BUNDLE_V1", "BUNDLE_V2", "READ", "RULES", "STUDY_V1", "STUDY_V2", "WRITTEN", "WRITTEN_STUDY"]

READ = {profile.name: profile for profile in (BUNDLE_V1, BUNDLE_V2, STUDY_V1, STUDY_V2)}
WRITTEN, WRITTEN_STUDY = BUNDLE_V2, STUDY_V2

RULES = 2
"""The revision of evibag's own rules. It rises whenever the same evidence could give other bytes."""
