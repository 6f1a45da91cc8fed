"""Private: what the compiler and the runtime both know of the accelerator."""
