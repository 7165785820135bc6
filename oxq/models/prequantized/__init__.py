"""Models that arrive quantized: their scales become pins on a float graph, and their weights keep their grids."""
