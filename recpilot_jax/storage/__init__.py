"""Files on a local disk or in a Cloud Storage bucket: paths, atomic writes and locks."""
