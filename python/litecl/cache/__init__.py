"""This package keeps plans and compiled programs on disk."""
