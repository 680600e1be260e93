"""The real clocks. Most of liftgpu is imported late, when a test may have mocked `time`."""

from time import perf_counter, process_time, sleep, thread_time

__all__ = ["perf_counter", "process_time", "sleep", "thread_time"]
