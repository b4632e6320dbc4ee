"""The HTTP recommendation service, and its client of the service that writes buying guides."""
