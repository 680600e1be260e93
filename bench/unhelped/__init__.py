"""Programs that liftgpu cannot help, or should leave alone, for `bench.never_slower`.

Each is a module in which `setup()` makes the arguments of `work`, which returns plain data.
"""
