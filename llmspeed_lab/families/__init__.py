"""The subjects. Each is one package."""
