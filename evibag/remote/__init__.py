"""Saving and reading objects in S3 and Hugging Face buckets. No object is replaced, and each save is read back."""
