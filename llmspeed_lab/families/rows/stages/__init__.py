"""One module for each stage: its validation, launch and tuning rule."""
