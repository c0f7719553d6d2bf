"""`evibag.study/v2`: many runs' bundles under one root, which also covers the study's earlier versions."""

from evibag.bundle import paths
from evibag.bundle.profiles.profile import PACKAGING, Profile

STUDY_V2 = Profile("evibag.study/v2", "study_v2", (*PACKAGING, "run-row"), bag=paths.STUDY_BAG, has_history=True)
