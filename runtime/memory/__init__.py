"""Where a job's arrays are while it runs, and how a run is undone."""
