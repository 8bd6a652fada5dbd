"""How far a score can be trusted, from the cells alone. The draws are the rows, or else clusters of them."""
