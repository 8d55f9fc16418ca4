"""This package gives each intermediate tensor a place in device memory, by its lifetime."""
