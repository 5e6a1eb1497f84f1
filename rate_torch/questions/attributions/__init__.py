"""Why this prediction: Shapley values of f."""
