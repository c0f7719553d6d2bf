"""`evibag.study/v1`, which evibag 2 wrote. It is read, and no longer written."""

from evibag.bundle import paths
from evibag.bundle.profiles.profile import PACKAGING, Profile

STUDY_V1 = Profile("evibag.study/v1", "study_v1", (*PACKAGING, "run-row"), bag=paths.STUDY_BAG)
