"""The ways to cut a job into tiles that fit the buffers, and what each would cost."""
