"""From cells to scores: the matrix, each class's counts, then the formulas as Polars lazy expressions."""
