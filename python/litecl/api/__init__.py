"""This package has `Model`, and the classes that go with it."""
