"""What only the commands do: choosing, training and testing a model."""
