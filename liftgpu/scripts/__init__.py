"""`liftgpu run` and `%%liftgpu`: hot loops are taken over in code that is never changed."""
