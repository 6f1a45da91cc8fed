"""The accelerator: one file for each stage, and no vendor primitives."""
