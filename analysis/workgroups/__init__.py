"""What each thread of a work-group runs and touches."""
