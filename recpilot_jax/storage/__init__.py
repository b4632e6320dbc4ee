"""Files on a disk or in a bucket: their paths, atomic writes and locks."""
