"""This package holds helpers that know nothing of models or devices."""
