"""The page of `inspect --html`: a run or a study, in one file that requests nothing."""
