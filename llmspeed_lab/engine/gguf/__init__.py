"""llama.cpp's files as a source of models."""
