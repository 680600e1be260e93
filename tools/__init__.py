"""Programs that keep the repository up to date. They are not installed."""
