"""This package times kernel variants on the device, and stores the winners."""
