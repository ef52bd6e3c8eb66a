"""Plain values shared by every other package. Nothing here imports Keras."""
