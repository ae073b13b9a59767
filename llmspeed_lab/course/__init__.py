"""What an instructor does: writing and handing out exercises, and grading a class."""
