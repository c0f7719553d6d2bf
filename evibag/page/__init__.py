"""The page of `inspect --html`: how a bundle is packaged, in one file that requests nothing."""
