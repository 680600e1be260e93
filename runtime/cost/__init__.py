"""The overhead model's predictions, from a device's profile and a job's workload."""
