"""Running a job: its launches, their results, and the rule for faults."""
