"""This folder is first on the path while the interpreter of `liftgpu run` starts."""
