"""The feature cache, and the files that it keeps."""
