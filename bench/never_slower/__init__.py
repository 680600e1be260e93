"""What liftgpu costs programs that it cannot help, under the decorator and under `liftgpu run`."""
