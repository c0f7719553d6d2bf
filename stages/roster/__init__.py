"""`roster`: a row for every run that the study expects, and a limitation for each that it lacks."""
