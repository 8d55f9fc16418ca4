"""Makes one graph serve a range of shapes, by running each inside the largest."""
